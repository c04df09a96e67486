//! Drops the frames that a packet socket writes straight to an interface, past the seal's rules.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::packets::netlink;
use crate::packets::rule::Rule;
use crate::packets::rule::Test::Is;
use crate::packets::table::Table;

/// Marks what has come through the kernel's own IP stack.
const ROUTED_MARK: u32 = 0x0dea_1004;

const COUNTER: &str = "dropped";

/// What stands for the host of such a frame, among the blocked calls and under `[outside]`.
pub(super) const DESTINATION: &str = "packet-socket";

pub(super) struct RawFrames {
    egress: Table,
    taken: AtomicU64,
}

impl RawFrames {
    /// It needs Linux 5.16 or later.
    pub(super) fn drop_all() -> io::Result<Self> {
        let listing = std::fs::read_to_string("/proc/self/net/dev")?;
        let names = listing.lines().filter_map(|line| Some(line.split_once(':')?.0.trim()));
        let interfaces: Vec<&str> = names.filter(|name| *name != "lo").collect();
        let egress = Table::on_egress(netlink::open()?, "ordeal_frames", "leave", &interfaces)?;
        let chain = ("mark", "filter", libc::NF_INET_POST_ROUTING, 0);
        let routed = Table::install(netlink::open()?, "ordeal_frames", &[chain])?;

        let mut batch = routed.batch();
        batch.replace("mark", [Rule::new().over_loopback().accept(), Rule::new().set_mark(ROUTED_MARK)]);
        batch.commit()?;
        let mut batch = egress.batch();
        batch.add_counter(COUNTER);
        let passed = [Rule::new().mark(Is, ROUTED_MARK), Rule::new().arp()];
        batch.replace(
            "leave",
            passed.map(Rule::accept).into_iter().chain([Rule::new().count(COUNTER).discard()]),
        );
        batch.commit()?;
        Ok(Self { egress, taken: AtomicU64::new(0) })
    }

    /// How many were dropped since the last time.
    pub(super) fn take_dropped(&self) -> u32 {
        let Ok(dropped) = self.egress.count(COUNTER) else { return 0 };
        dropped.saturating_sub(self.taken.swap(dropped, Ordering::Relaxed)).try_into().unwrap_or(u32::MAX)
    }
}
