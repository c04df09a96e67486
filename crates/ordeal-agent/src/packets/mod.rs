//! The kernel's packet filter, over netlink.

pub(crate) mod netlink;
pub(crate) mod queue;
pub(crate) mod rule;
pub(crate) mod sockets;
pub(crate) mod table;

/// Marks the agent's own connections, which its rules leave alone.
pub(crate) const OWN_MARK: u32 = 0x0dea_1001;
/// Marks a queued packet that is to be answered with a reset.
const REFUSED_MARK: u32 = 0x0dea_1002;
/// Marks a queued packet whose destination is to have no route.
const UNREACHABLE_MARK: u32 = 0x0dea_1003;
