//! TAILDIR's properties, and where it starts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use flume_wal::source::tail::{offsets, set_offset};

use crate::follower::{Logs, options};
use crate::site::{Site, gzip};

#[test]
fn events_carry_the_headers_of_their_group() {
    let mut site = Site::with_headers(
        "type = TAILDIR\nfilegroups = a b\nfilegroups.a = IN/a\nfilegroups.b = IN/.*\n\
         headers.a.x.y = 1\nfileHeader = true\nfileHeaderKey = f\npositionFile = IN/../p",
    );
    site.append("a", "one\r\n");
    site.append("b", "two\n");
    site.agent.drain();
    let [a, b] = ["a", "b"].map(|name| format!("f={}", site.path(name).display()));
    let [one, two] = &site.lines()[..] else {
        panic!("{:?}", site.lines())
    };
    assert!(
        one.contains(&a) && one.contains("x.y=1") && one.ends_with("} one"),
        "{one}"
    );
    assert_eq!(*two, format!("{{{b}}} two"));
}

#[test]
fn skip_to_end_skips_only_what_was_there_at_the_first_start() {
    let mut site = Site::taildir(".*", "skipToEnd = true");
    site.append("a", "old\nha");
    site.append("a.1.gz", gzip(b"older\n"));
    site.agent.drain();
    site.append("a", "lf\n");
    site.rename("a.1.gz", "a.2.gz");
    site.append("b", "new\n");
    site.agent.drain();
    assert_eq!(site.lines(), ["half", "new"]);
}

#[test]
fn flumes_position_file_is_taken_over_and_kept_current() {
    let mut site = Site::taildir("a", "");
    site.append("a", "one\ntwo\n");
    let (path, file) = (site.path("a"), site.path("../positions.json"));
    let inode = path.metadata().unwrap().ino();
    let json = |position| format!(r#"[{{"inode":{inode},"pos":{position},"file":{path:?}}}]"#);
    fs::write(&file, json(4)).unwrap();
    site.agent.start();
    site.wait_for(1);
    site.append("a", "three\n");
    site.wait_for(2);
    site.agent.terminate();
    assert_eq!(site.lines(), ["two", "three"]);
    assert_eq!(fs::read_to_string(&file).unwrap(), json(14) + "\n");
}

#[test]
fn deleting_the_position_file_repeats_nothing_and_names_the_command_that_would() {
    let mut site = Site::taildir("a", "");
    site.append("a", "one\n");
    site.agent.drain();
    fs::remove_file(site.path("../positions.json")).unwrap();
    site.agent.drain();
    assert_eq!(site.lines(), ["one"]);
    assert!(
        site.agent
            .log()
            .contains("flume-wal offsets -f FILE --reset PATH")
    );
}

#[test]
fn an_offset_can_be_listed_and_set_without_a_running_source() {
    let logs = Logs::new();
    logs.append("a", "one\ntwo\n");
    let mut saved = logs.follow("a").saved();
    logs.append("a", "three\n");
    let options = Arc::new(options(&logs.dir, "a"));
    let listed = |saved: &_| {
        offsets(&options, saved)
            .unwrap()
            .pop()
            .map(|it| (it.position, it.lag))
    };
    assert_eq!(listed(&saved), Some((8, 6)));
    for (key, value) in set_offset(&options, &saved, &logs.path("a"), 4).unwrap() {
        saved.insert(key, value.unwrap());
    }
    assert_eq!(listed(&saved), Some((4, 10)));
    assert!(set_offset(&options, &saved, &logs.path("a"), 15).is_err());
    logs.rename("a", "a.1");
    assert_eq!(listed(&saved), Some((4, 10)));
}
