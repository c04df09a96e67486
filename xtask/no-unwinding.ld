/* A panic aborts a release's program, so nothing reads these tables. */
SECTIONS { /DISCARD/ : { *(.eh_frame) } } INSERT BEFORE .text;
