//! Renders the results of Ordeal's runs.
