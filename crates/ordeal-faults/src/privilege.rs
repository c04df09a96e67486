//! Privileges with which a container could get round the seal, or change the machine.

const DANGEROUS_CAPABILITIES: [&str; 11] = [
    "ALL",
    "BPF",
    "DAC_READ_SEARCH",
    "MAC_ADMIN",
    "MAC_OVERRIDE",
    "NET_ADMIN",
    "SYS_ADMIN",
    "SYS_BOOT",
    "SYS_MODULE",
    "SYS_RAWIO",
    "SYS_TIME",
];

/// Takes a name in any case, with or without `CAP_`.
pub(crate) fn is_dangerous_capability(name: &str) -> bool {
    DANGEROUS_CAPABILITIES.contains(&name.to_ascii_uppercase().trim_start_matches("CAP_"))
}
