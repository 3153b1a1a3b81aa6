//! What to do about each trouble, with commands that work when they are pasted.

use std::path::Path;

use crate::text::shell_word;

/// The command `verb` for the store in `root`.
pub fn command(verb: &str, root: &Path) -> String {
    format!("flume-wal {verb} {}", shell_word(&root.to_string_lossy()))
}

/// For a log that the manifest lists and that is not there.
pub fn absent(root: &Path, channel: &str) -> String {
    let (repair, channel) = (command("repair", root), shell_word(channel));
    format!("Mount its volume or, if it is gone for good, run `{repair} --forget={channel}`")
}

/// For damage.
pub fn damaged(root: &Path) -> String {
    format!(
        "Check the disk, then run `{}` to look for more and to clear this report",
        command("repair", root)
    )
}

/// For events in a log that the configuration no longer has.
pub fn stranded(root: &Path, channel: &str) -> String {
    let (dump, channel) = (command("dump", root), shell_word(channel));
    format!(
        "They are kept: put the channel back with a sink to deliver them, or print them with `{dump} --channel={channel}`"
    )
}
