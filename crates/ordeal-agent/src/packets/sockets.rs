//! The sockets of a namespace and of a process, as `/proc` shows them.

pub(crate) struct Entry {
    pub(crate) port: u16,
    pub(crate) inode: u64,
    /// It takes connections, or datagrams from anyone.
    pub(crate) is_listening: bool,
}

/// A file of `/proc/net`, and the state that a listening socket has in it.
type Table = (&'static str, &'static str);

pub(crate) const TCP: [Table; 2] = [("tcp", "0A"), ("tcp6", "0A")];
pub(crate) const UDP: [Table; 2] = [("udp", "07"), ("udp6", "07")];

/// The sockets in the namespace of a process.
pub(crate) fn list(process: u32, tables: &[Table]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for &(table, listening) in tables {
        let entry = |line: &str| {
            let fields: Vec<&str> = line.split_whitespace().collect();
            let port = u16::from_str_radix(fields.get(1)?.split_once(':')?.1, 16).ok()?;
            Some(Entry { port, inode: fields.get(9)?.parse().ok()?, is_listening: fields[3] == listening })
        };
        let text = std::fs::read_to_string(format!("/proc/{process}/net/{table}")).unwrap_or_default();
        entries.extend(text.lines().filter_map(entry));
    }
    entries
}

/// The inodes of the sockets that a process has open.
pub(crate) fn held_by(process: i32) -> impl Iterator<Item = u64> {
    let open = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let targets = open.filter_map(|entry| std::fs::read_link(entry.path()).ok());
    targets.filter_map(|target| target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok())
}
