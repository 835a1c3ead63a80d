//! Refusing a store on a network filesystem.

use std::path::Path;

use super::folder_of;
use crate::{Error, Result};

/// Refuses a store that several machines could write. SQLite's writers agree through shared
/// memory, so two machines would each grant the same capacity and then corrupt the file.
pub fn check_local(store: &Path) -> Result<()> {
    match get_network_filesystem(if store.exists() { store } else { folder_of(store) }) {
        Some(kind) => Err(Error::bad_input(format!("it is on a network filesystem ({kind})"))
            .at(store.display())
            .hint("keep it on a local disk, and let other machines use `fairlog serve`")),
        None => Ok(()),
    }
}

#[cfg(target_os = "linux")]
fn get_network_filesystem(path: &Path) -> Option<String> {
    use std::os::unix::fs::MetadataExt;

    use nix::sys::{stat, statfs};

    let magic = statfs::statfs(path).ok()?.filesystem_type();
    if magic != statfs::FUSE_SUPER_MAGIC {
        return get_network_kind(magic.0 as u32).map(str::to_owned);
    }
    let device = std::fs::metadata(path).ok()?.dev();
    let device = format!("{}:{}", stat::major(device), stat::minor(device));
    let mountinfo = std::fs::read("/proc/self/mountinfo").ok()?;
    get_network_fuse_kind(&String::from_utf8_lossy(&mountinfo), &device).map(str::to_owned)
}

#[cfg(not(target_os = "linux"))]
fn get_network_filesystem(path: &Path) -> Option<String> {
    let kind = nix::sys::statfs::statfs(path).ok()?.filesystem_type_name().to_owned();
    ["nfs", "smbfs", "afpfs", "webdav"].contains(&kind.as_str()).then_some(kind)
}

#[cfg(target_os = "linux")]
fn get_network_kind(magic: u32) -> Option<&'static str> {
    Some(match magic {
        0x6969 => "NFS",
        0x517B | 0xFF53_4D42 | 0xFE53_4D42 => "SMB",
        0x5346_414F | 0x6B41_4653 => "AFS",
        0x00C3_6400 => "Ceph",
        0x0BD0_0BD0 => "Lustre",
        0x4750_4653 => "GPFS",
        0x1983_0326 => "BeeGFS",
        0x0116_1970 => "GFS2",
        0x7461_636F => "OCFS2",
        0x0102_1997 => "9p",
        _ => return None,
    })
}

/// Local filesystems such as fuse-overlayfs have FUSE's magic number too, so the type of `device`
/// in `mountinfo` decides.
#[cfg(target_os = "linux")]
fn get_network_fuse_kind(mountinfo: &str, device: &str) -> Option<&'static str> {
    const KINDS: [&str; 8] =
        ["sshfs", "glusterfs", "virtiofs", "ceph-fuse", "juicefs", "s3fs", "gcsfuse", "rclone"];
    let mount = mountinfo.lines().find(|line| line.split(' ').nth(2) == Some(device))?;
    let kind = mount.split_once(" - ")?.1.split(' ').next()?;
    KINDS.into_iter().find(|known| *known == kind.trim_start_matches("fuse."))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use nix::sys::statfs::{EXT4_SUPER_MAGIC, NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, TMPFS_MAGIC};

    #[test]
    fn magic_number_identifies_network_filesystems() {
        let kinds = [NFS_SUPER_MAGIC, SMB_SUPER_MAGIC, EXT4_SUPER_MAGIC, TMPFS_MAGIC];
        let kinds = kinds.map(|kind| super::get_network_kind(kind.0 as u32));
        assert_eq!(kinds, [Some("NFS"), Some("SMB"), None, None]);
    }

    #[test]
    fn mount_type_identifies_network_fuse_filesystems() {
        let mountinfo = "\
30 1 0:40 / / rw - fuse.fuse-overlayfs fuse-overlayfs rw
31 30 0:41 / /mnt/a rw shared:7 - fuse.sshfs ann@box:/ rw
32 30 0:42 / /mnt/b rw - virtiofs share rw";
        let kinds = ["0:40", "0:41", "0:42", "0:4"]
            .map(|device| super::get_network_fuse_kind(mountinfo, device));
        assert_eq!(kinds, [None, Some("sshfs"), Some("virtiofs"), None]);
    }
}
