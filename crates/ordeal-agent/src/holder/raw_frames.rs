//! Drops the frames that a packet socket writes straight to an interface, past the seal's rules.

use std::io;

use crate::packets::netlink;
use crate::packets::rule::Rule;
use crate::packets::rule::Test::Is;
use crate::packets::table::Table;

/// Marks what has come through the kernel's own IP stack.
const ROUTED_MARK: u32 = 0x0dea_1004;

/// It needs Linux 5.16 or later.
pub(super) fn drop_all() -> io::Result<()> {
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
    let passed = [Rule::new().mark(Is, ROUTED_MARK), Rule::new().arp()];
    batch.replace("leave", passed.map(Rule::accept).into_iter().chain([Rule::new().discard()]));
    batch.commit()
}
