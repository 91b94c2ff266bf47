//! What the kernel tells about processes: libproc and `sysctl`.
#![allow(unsafe_code)]

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::ptr;

use libc::c_int;

// From <sys/proc_info.h> and <sys/fcntl.h>; the libc crate lacks them.
const PROC_PIDFDVNODEINFO: c_int = 1;
const FWRITE: u32 = 2;

/// `struct vnode_fdinfo`: a `proc_fileinfo`, of which only the first field is used, and the vnode.
#[repr(C)]
struct VnodeFdInfo {
    open_flags: u32,
    rest_of_file_info: [u32; 5],
    vnode: libc::vnode_info,
}

const _: () = assert!(size_of::<VnodeFdInfo>() == 176);

/// Room for what appears between asking for a list's size and fetching it.
const SLACK: usize = 64;

pub struct OpenFile {
    /// Device and inode.
    pub identity: (u32, u64),
    pub writable: bool,
}

pub fn pids() -> Vec<c_int> {
    // SAFETY: a null buffer asks only for the count.
    let count = unsafe { libc::proc_listallpids(ptr::null_mut(), 0) };
    let mut pids = vec![0; count.max(0) as usize + SLACK];
    // SAFETY: the size given is that of the buffer.
    let count = unsafe {
        libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as c_int)
    };
    pids.truncate(count.max(0) as usize);
    pids
}

pub fn program(pid: c_int) -> Option<PathBuf> {
    let mut path = [0_u8; libc::PROC_PIDPATHINFO_MAXSIZE as usize];
    // SAFETY: the size given is that of the buffer.
    let length = unsafe { libc::proc_pidpath(pid, path.as_mut_ptr().cast(), path.len() as u32) };
    let path = path.get(..usize::try_from(length).ok().filter(|&length| length > 0)?)?;
    Some(OsStr::from_bytes(path).into())
}

pub fn info(pid: c_int) -> Option<libc::proc_bsdinfo> {
    let mut info = MaybeUninit::<libc::proc_bsdinfo>::uninit();
    let size = size_of_val(&info) as c_int;
    // SAFETY: the size given is that of the buffer, which is read only if the kernel filled it all.
    unsafe {
        let filled =
            libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, info.as_mut_ptr().cast(), size);
        (filled == size).then(|| info.assume_init())
    }
}

/// Empty for a process of another user.
pub fn open_files(pid: c_int) -> Vec<OpenFile> {
    const ENTRY: usize = size_of::<libc::proc_fdinfo>();
    // SAFETY: a null buffer asks only for the size.
    let size = unsafe { libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, ptr::null_mut(), 0) };
    let mut fds = vec![
        libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 };
        size.max(0) as usize / ENTRY + SLACK
    ];
    let room = size_of_val(&fds[..]) as c_int;
    // SAFETY: the size given is that of the buffer.
    let size =
        unsafe { libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, fds.as_mut_ptr().cast(), room) };
    fds.truncate(size.max(0) as usize / ENTRY);
    let files = fds.iter().filter(|fd| fd.proc_fdtype == libc::PROX_FDTYPE_VNODE as u32);
    files.filter_map(|fd| open_file(pid, fd.proc_fd)).collect()
}

fn open_file(pid: c_int, fd: c_int) -> Option<OpenFile> {
    let mut info = MaybeUninit::<VnodeFdInfo>::uninit();
    let size = size_of_val(&info) as c_int;
    // SAFETY: the size given is that of the buffer, which is read only if the kernel filled it all.
    let info = unsafe {
        let filled =
            libc::proc_pidfdinfo(pid, fd, PROC_PIDFDVNODEINFO, info.as_mut_ptr().cast(), size);
        (filled == size).then(|| info.assume_init())
    }?;
    let stat = info.vnode.vi_stat;
    Some(OpenFile {
        identity: (stat.vst_dev, stat.vst_ino),
        writable: info.open_flags & FWRITE != 0,
    })
}

/// The kernel's record is the argument count, the program's path, padding, and then the arguments.
pub fn arguments(pid: c_int) -> Option<Vec<String>> {
    // kern.argmax: a smaller buffer would get the end of the record.
    let mut record = vec![0_u8; 1 << 20];
    let mut size = record.len();
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    // SAFETY: the lengths given are those of the name and the buffer, and no value is set.
    let result = unsafe {
        libc::sysctl(
            name.as_mut_ptr(),
            3,
            record.as_mut_ptr().cast(),
            &mut size,
            ptr::null_mut(),
            0,
        )
    };
    let (count, strings) = record.get(..size).filter(|_| result == 0)?.split_first_chunk()?;
    let words = strings.split(|&byte| byte == 0).skip(1).skip_while(|word| word.is_empty());
    let words = words.take(u32::from_ne_bytes(*count) as usize);
    Some(words.map(|word| String::from_utf8_lossy(word).into_owned()).collect())
}
