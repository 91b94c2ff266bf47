//! Hands memory back to the kernel.
#![allow(unsafe_code)]

/// glibc keeps what a burst of work freed until it is asked for it.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim takes no pointer and may be called from any thread.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Unmaps the program's own code, most of which ran once at the start. What is needed again comes back from the
/// page cache.
pub fn release_program_pages() {
    unsafe extern "C" {
        static __executable_start: u8;
        static etext: u8;
    }
    let (start, end) = (&raw const __executable_start, &raw const etext);
    // SAFETY: the linker puts these symbols at the page-aligned start of the program and at the end of its code.
    // Nothing between them is ever written, so the pages come back from the file as they were.
    unsafe {
        libc::madvise(start.cast_mut().cast(), end.addr() - start.addr(), libc::MADV_DONTNEED);
    }
}
