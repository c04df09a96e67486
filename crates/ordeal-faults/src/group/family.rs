//! Finds a group's processes and their descendants.

use rustix::process::Pid;

struct Entry {
    id: i32,
    parent: i32,
    group: i32,
}

#[cfg(target_os = "linux")]
fn living() -> Vec<Entry> {
    let read = |folder: std::fs::DirEntry| {
        let id = folder.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(folder.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name before this may hold anything.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| *state != "Z")?;
        Some(Entry { id, parent: fields.next()?.parse().ok()?, group: fields.next()?.parse().ok()? })
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(read).collect()
}

#[cfg(not(target_os = "linux"))]
fn living() -> Vec<Entry> {
    let listing = std::process::Command::new("/bin/ps")
        .args(["-A", "-opid=", "-oppid=", "-opgid=", "-ostat="])
        .output();
    let read = |line: &str| {
        let [id, parent, group, state] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let entry = Entry { id: id.parse().ok()?, parent: parent.parse().ok()?, group: group.parse().ok()? };
        (!state.starts_with('Z')).then_some(entry)
    };
    String::from_utf8_lossy(&listing.map(|it| it.stdout).unwrap_or_default())
        .lines()
        .filter_map(read)
        .collect()
}

/// Whether the group has a process other than its leader.
pub(super) fn has_members(group: Pid) -> bool {
    let leader = group.as_raw_nonzero().get();
    living().iter().any(|it| it.group == leader && it.id != leader)
}

/// The descendants that have left the group, as each PostgreSQL backend does. Parents come first.
pub(super) fn strays(group: Pid) -> Vec<Pid> {
    let (family, members) = all(group);
    family.into_iter().skip(members).filter_map(Pid::from_raw).collect()
}

/// The members and then their other descendants, and how many are members.
pub(super) fn all(group: Pid) -> (Vec<i32>, usize) {
    let (members, mut others): (Vec<Entry>, Vec<Entry>) =
        living().into_iter().partition(|it| it.group == group.as_raw_nonzero().get());
    let mut family: Vec<i32> = members.iter().map(|it| it.id).collect();
    while let Some(index) = others.iter().position(|it| family.contains(&it.parent)) {
        family.push(others.swap_remove(index).id);
    }
    (family, members.len())
}
