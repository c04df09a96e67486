//! Runs, explores, replays, shrinks and verifies Ordeal's plans.
