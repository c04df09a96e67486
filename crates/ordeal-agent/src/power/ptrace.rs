//! The few requests of ptrace that the tracer makes. The libraries for it lose a stop for a real-time signal.

use std::io;

use rustix::process::WaitOptions;

const GET_SYSCALL_INFO: usize = 0x420e;
const ENTRY: u8 = 1;
const ARCH_64_BIT: u32 = 0x8000_0000;

/// A thread's id.
pub(super) type Thread = i32;

/// Why a thread has stopped.
pub(super) enum Stop {
    Ended,
    /// At the start or the end of a system call.
    Syscall,
    /// It is about to get this signal.
    Signal(i32),
    /// By SIGSTOP or the like, so it has to stay stopped.
    Group,
    Other,
}

/// The kernel's `ptrace_syscall_info`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Syscall {
    op: u8,
    _padding: [u8; 3],
    arch: u32,
    _pointers: [u64; 2],
    pub(super) number: i64,
    pub(super) args: [u64; 6],
}

impl Syscall {
    pub(super) fn is_entry(&self) -> bool {
        self.op == ENTRY
    }

    /// A 32-bit program numbers its calls differently.
    pub(super) fn is_native(&self) -> bool {
        self.arch & ARCH_64_BIT != 0
    }
}

/// Follows a thread, and all that it starts. Its first stop comes at once.
pub(super) fn seize(thread: Thread) -> io::Result<()> {
    let children = libc::PTRACE_O_TRACECLONE | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK;
    request(libc::PTRACE_SEIZE as usize, thread, (children | libc::PTRACE_O_TRACESYSGOOD) as usize)?;
    interrupt(thread)
}

pub(super) fn interrupt(thread: Thread) -> io::Result<()> {
    request(libc::PTRACE_INTERRUPT as usize, thread, 0)
}

/// Lets a thread go on up to its next system call. One that was killed meanwhile reports that next.
pub(super) fn resume(thread: Thread, stop: &Stop) {
    let _ = match stop {
        Stop::Group => request(libc::PTRACE_LISTEN as usize, thread, 0),
        Stop::Signal(signal) => request(libc::PTRACE_SYSCALL as usize, thread, *signal as usize),
        _ => request(libc::PTRACE_SYSCALL as usize, thread, 0),
    };
}

/// A thread that has stopped or ended, if one has.
pub(super) fn next_stop() -> Option<(Thread, Stop)> {
    let (thread, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
    let stop = match (status.stopping_signal(), status.as_raw() >> 16) {
        (None, _) => Stop::Ended,
        (Some(signal), _) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
        (Some(signal), 0) => Stop::Signal(signal),
        (Some(signal), libc::PTRACE_EVENT_STOP) if signal != libc::SIGTRAP => Stop::Group,
        _ => Stop::Other,
    };
    Some((thread.as_raw_nonzero().get(), stop))
}

#[expect(unsafe_code, reason = "the standard library has no ptrace")]
pub(super) fn syscall(thread: Thread) -> io::Result<Syscall> {
    let mut call = Syscall::default();
    // SAFETY: the kernel writes at most the given size, and any bytes are a valid `Syscall`.
    let result = unsafe {
        libc::syscall(libc::SYS_ptrace, GET_SYSCALL_INFO, thread, size_of::<Syscall>(), &raw mut call)
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(call) }
}

#[expect(unsafe_code, reason = "the standard library has no ptrace")]
fn request(request: usize, thread: Thread, data: usize) -> io::Result<()> {
    // SAFETY: none of the requests made here takes a pointer.
    let result = unsafe { libc::syscall(libc::SYS_ptrace, request, thread, 0_usize, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
