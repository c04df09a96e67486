//! Finds the defects that a crash or a partition leaves behind.

fn main() {}
