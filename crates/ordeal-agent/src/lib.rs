//! The proxy and packet rules that Ordeal runs beside each service.
