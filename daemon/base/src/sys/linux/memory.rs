//! Hands freed heap back to the kernel.
#![allow(unsafe_code)]

/// glibc keeps what a burst of work freed until it is asked for it.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim takes no pointer and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}
