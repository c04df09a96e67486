//! The sockets of a namespace and of a process, as `/proc` shows them.

pub(super) struct Entry {
    pub(super) port: u16,
    pub(super) inode: u64,
    /// It takes connections, or datagrams from anyone.
    pub(super) is_listening: bool,
}

/// A file of `/proc/net`, and the state that a listening socket has in it.
type Table = (&'static str, &'static str);

pub(super) const TCP: [Table; 2] = [("tcp", "0A"), ("tcp6", "0A")];
pub(super) const UDP: [Table; 2] = [("udp", "07"), ("udp6", "07")];

/// The sockets in the namespace of a process.
pub(super) fn list(process: u32, tables: &[Table]) -> Vec<Entry> {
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

/// Whether a process has one of these sockets open.
pub(super) fn holds(process: i32, inodes: &[u64]) -> bool {
    let open = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let mut targets = open.filter_map(|entry| std::fs::read_link(entry.path()).ok());
    targets.any(|target| inodes.iter().any(|inode| target.as_os_str() == &*format!("socket:[{inode}]")))
}
