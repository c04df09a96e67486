//! Ordeal's stored formats: the event log, regressions and their manifest.
