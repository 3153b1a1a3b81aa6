//! A real ext4 file system in an image file, whose power a test can cut.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Deref;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use harness::{PATIENCE, Scratch, holds_within, output_of};
use rustix::fs::{major, minor};

/// From the kernel's `include/uapi/linux/ext4.h`.
const EXT4_IOC_SHUTDOWN: libc::Ioctl = libc::_IOR::<u32>(b'X' as u32, 125);
const EXT4_GOING_FLAGS_NOLOGFLUSH: u32 = 2;

/// Derefs to its mount point. Only the thread that made it, and the threads and processes which
/// that one starts later, see the mount. So it vanishes even if the test is killed.
pub struct LoopDisk {
    pub image: PathBuf,
    mount_point: PathBuf,
    _dir: Scratch,
}

impl LoopDisk {
    /// Mounts a new file system. No blocks are reserved for root, so that the
    /// agent finds it full when any other user would.
    pub fn new(megabytes: u64) -> Self {
        Self::reserving(0, megabytes)
    }

    /// One of which only root may use the last `percent`.
    pub fn reserving(percent: u8, megabytes: u64) -> Self {
        enter_private_mount_namespace();
        Self::with_image_in(None, percent, megabytes)
    }

    /// A thinly provisioned disk: while `pool` is full, writing back to a block that was never
    /// used fails, as it would on a failing device.
    pub fn thin(pool: &LoopDisk, megabytes: u64) -> Self {
        let disk = Self::with_image_in(Some(pool), 0, megabytes);
        // The journal and the tables get their blocks now, so that only data can fail.
        output_of(
            Command::new("fallocate")
                .arg(format!("--length={megabytes}MiB"))
                .arg(&disk.image),
        );
        output_of(Command::new("fstrim").arg(&*disk));
        disk
    }

    fn with_image_in(pool: Option<&Path>, reserved_percent: u8, megabytes: u64) -> Self {
        let dir = Scratch::new();
        let mount_point = dir.join("disk");
        fs::create_dir(&mount_point).unwrap();
        let image = pool
            .unwrap_or(&dir)
            .canonicalize()
            .unwrap()
            .join("disk.img");
        File::create_new(&image)
            .unwrap()
            .set_len(megabytes << 20)
            .unwrap();
        output_of(
            Command::new("mkfs.ext4")
                .args(["-q", "-b", "4096", "-E", "lazy_itable_init=0", "-m"])
                .arg(reserved_percent.to_string())
                .arg(&image),
        );
        let disk = Self {
            image,
            mount_point,
            _dir: dir,
        };
        disk.mount();
        disk
    }

    /// Stops all I/O at once, without writing back data or the journal.
    pub fn cut_power(&self) {
        let root = File::open(&self.mount_point).unwrap();
        // On any other file system, this call would take down the machine that runs the test.
        assert!(
            self.holds(&root),
            "{} is not our loop device",
            self.display()
        );
        // SAFETY: the descriptor is open, and this request reads one u32 through the pointer.
        let result = unsafe {
            libc::ioctl(
                root.as_raw_fd(),
                EXT4_IOC_SHUTDOWN,
                &EXT4_GOING_FLAGS_NOLOGFLUSH,
            )
        };
        assert_eq!(result, 0, "cannot cut: {}", io::Error::last_os_error());
    }

    /// Whether `file` is on the loop device that is backed by our image.
    pub fn holds(&self, file: &File) -> bool {
        let device = file.metadata().unwrap().dev();
        let backing = format!(
            "/sys/dev/block/{}:{}/loop/backing_file",
            major(device),
            minor(device)
        );
        fs::read_to_string(backing).is_ok_and(|path| Path::new(path.trim_end()) == self.image)
    }

    /// Forgets the page cache and replays the journal, as a boot would.
    pub fn remount(&self) {
        assert!(self.unmount(), "cannot unmount {}", self.display());
        self.mount();
    }

    /// The same file system, under another device number.
    pub fn remount_on_another_device(&self) {
        // While the present device is in use, the image gets a different one.
        let attached = output_of(
            Command::new("losetup")
                .args(["--find", "--show"])
                .arg(&self.image),
        );
        let device = attached.trim_end();
        assert!(self.unmount(), "cannot unmount {}", self.display());
        output_of(
            Command::new("mount")
                .args(["-t", "ext4", device])
                .arg(&self.mount_point),
        );
        // This takes effect when it is unmounted.
        output_of(Command::new("losetup").args(["--detach", device]));
    }

    pub fn sync(&self) {
        rustix::fs::syncfs(File::open(&self.mount_point).unwrap()).unwrap();
    }

    /// Takes every free block, as another program would. It can be called again to top up.
    pub fn fill(&self) {
        let mut ballast = File::options()
            .create(true)
            .append(true)
            .open(self.ballast())
            .unwrap();
        for block in [vec![1; 1 << 20], vec![1; 1 << 10]] {
            let error = std::iter::repeat_with(|| ballast.write_all(&block)).find_map(Result::err);
            assert_eq!(error.unwrap().kind(), io::ErrorKind::StorageFull);
            self.sync();
        }
    }

    /// Gives back some of what [`Self::fill`] took.
    pub fn free(&self, bytes: u64) {
        let ballast = File::options().write(true).open(self.ballast()).unwrap();
        ballast
            .set_len(ballast.metadata().unwrap().len().saturating_sub(bytes))
            .unwrap();
        self.sync();
    }

    pub fn free_all(&self) {
        self.free(u64::MAX);
    }

    pub fn free_bytes(&self) -> u64 {
        let space = rustix::fs::statvfs(&self.mount_point).unwrap();
        space.f_bavail * space.f_frsize
    }

    fn ballast(&self) -> PathBuf {
        self.join("ballast")
    }

    fn mount(&self) {
        output_of(
            Command::new("mount")
                .args(["-t", "ext4", "-o", "loop"])
                .arg(&self.image)
                .arg(&self.mount_point),
        );
    }

    /// Retries, as a child of another test holds our descriptors between its fork and its exec.
    fn unmount(&self) -> bool {
        let mut umount = Command::new("umount");
        umount.arg(&self.mount_point);
        holds_within(PATIENCE, || {
            umount.output().is_ok_and(|output| output.status.success())
        })
    }
}

impl Deref for LoopDisk {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.mount_point
    }
}

impl Drop for LoopDisk {
    fn drop(&mut self) {
        self.unmount();
    }
}

fn enter_private_mount_namespace() {
    // SAFETY: this gives the thread its own mounts and working directory, and touches no memory.
    let result = unsafe { libc::unshare(libc::CLONE_NEWNS) };
    let error = io::Error::last_os_error();
    assert_eq!(
        result, 0,
        "these tests mount loop devices, so run them as root: {error}"
    );
    output_of(Command::new("mount").args(["--make-rprivate", "/"]));
}

#[test]
fn a_cut_drops_what_was_not_synced_and_keeps_what_was() {
    let disk = LoopDisk::new(32);
    fs::write(disk.join("kept"), "synced").unwrap();
    disk.sync();
    let mut kept = File::options()
        .append(true)
        .open(disk.join("kept"))
        .unwrap();
    kept.write_all(b", and not synced").unwrap();
    drop(kept);

    disk.cut_power();
    disk.remount();
    assert_eq!(fs::read_to_string(disk.join("kept")).unwrap(), "synced");
}

#[test]
fn only_its_own_mount_passes_for_a_loop_disk() {
    let [ours, other] = [16, 16].map(LoopDisk::new);
    let passes = |path: &Path| ours.holds(&File::open(path).unwrap());
    assert!(passes(&ours) && !passes(&other) && !passes(&Scratch::new()));
}
