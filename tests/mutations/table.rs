//! Mistakes that the simulation must catch, other than a missing sync.

/// Edits to one file. White space in the text to find does not count.
pub struct Mistake {
    pub name: &'static str,
    pub file: &'static str,
    pub edits: &'static [(&'static str, &'static str)],
}

/// Each pair of steps whose order matters, the wrong way round.
pub const SWAPS: &[Mistake] = &[
    Mistake {
        name: "sync a round, then write it",
        file: "wal/src/group.rs",
        edits: &[
            (
                "for (index, prepared) in prepared { self.logs[*index].write(prepared).map_err(refusal(*index))?; }",
                "",
            ),
            (
                ".map_err(refusal(*index))?; } Ok(())",
                ".map_err(refusal(*index))?; }
                 for (i, p) in prepared { self.logs[*i].write(p).map_err(refusal(*i))?; } Ok(())",
            ),
        ],
    },
    Mistake {
        name: "sync a reopening commit, then write it",
        file: "wal/src/log/mod.rs",
        edits: &[(
            r#"let written = self.write(&prepared); let synced = written.and_then(|()| self.file().sync().doing("sync", &self.active().path));"#,
            r#"let synced = self.file().sync().doing("sync", self.path()).and_then(|()| self.write(&prepared));"#,
        )],
    },
    Mistake {
        name: "sync a log's directory, then name the segment",
        file: "wal/src/log/space.rs",
        edits: &[
            (
                r#"let named = disk.sync_dir(&dir).doing("sync", &dir);"#,
                "",
            ),
            (
                "let path = dir.join(id.file_name());",
                r#"let path = dir.join(id.file_name()); let named = disk.sync_dir(&dir).doing("sync", &dir);"#,
            ),
        ],
    },
    Mistake {
        name: "free a segment, then write the second snapshot after it",
        file: "wal/src/log/upkeep.rs",
        edits: &[("state.snapshots[0]", "state.snapshots[1]")],
    },
    Mistake {
        name: "free a segment, then write the first snapshot after it",
        file: "wal/src/log/upkeep.rs",
        edits: &[(
            "state.snapshots[0]",
            "state.place.map(|place| place.segment)",
        )],
    },
    Mistake {
        name: "free a segment, then settle its events",
        file: "wal/src/log/upkeep.rs",
        edits: &[("s.live == 0 && is_free(id)", "s.live < 4 && is_free(id)")],
    },
    Mistake {
        name: "rename the manifest, then sync it",
        file: "wal/src/disk/mod.rs",
        edits: &[(
            r#"file.sync().doing("sync", &draft)?; disk.rename(&draft, path).doing("rename", &draft)"#,
            r#"disk.rename(&draft, path).doing("rename", &draft)?; file.sync().doing("sync", &draft)"#,
        )],
    },
    Mistake {
        name: "sync a parent, then create the directory",
        file: "wal/src/disk/mod.rs",
        edits: &[(
            "match disk.create_dir(dir, access) {",
            r#"disk.sync_dir(parent).doing("sync", parent)?;
               if disk.create_dir(dir, access).is_ok() { return Ok(()); }
               match disk.create_dir(dir, access) {"#,
        )],
    },
    Mistake {
        name: "sync the store's directory, then replace the manifest",
        file: "wal/src/store.rs",
        edits: &[
            (r#"self.disk.sync_dir(root).doing("sync", root)"#, "Ok(())"),
            (
                "if old != new {",
                r#"self.disk.sync_dir(root).doing("sync", root)?; if old != new {"#,
            ),
        ],
    },
    Mistake {
        name: "list a log, then create it",
        file: "wal/src/store.rs",
        edits: &[(
            "let log = Log::open(",
            "manifest::replace(&*self.disk, dir.ancestors().nth(2).unwrap(), &listed)?; let log = Log::open(",
        )],
    },
    Mistake {
        name: "finish a claim, then commit it",
        file: "src/channel/delivery/mod.rs",
        edits: &[(
            "if first.receipt.is_some() {",
            "if false && first.receipt.is_some() {",
        )],
    },
    Mistake {
        name: "settle a claim, then finish it",
        file: "src/channel/delivery/mod.rs",
        edits: &[(
            "let outcome = self.sink.finish(",
            "self.channel.commit(vec![Change::Settle(first.id, first.claim.events.clone())]);
             self.channel.committer.step();
             let outcome = self.sink.finish(",
        )],
    },
    Mistake {
        name: "roll a file, then settle its claims",
        file: "src/channel/delivery/mod.rs",
        edits: &[("is_under_way(&self.settling)", "false")],
    },
    Mistake {
        name: "commit a put, then the one before it",
        file: "src/channel/round.rs",
        edits: &[("held.insert(put.inlet);", "held.insert(usize::MAX);")],
    },
    Mistake {
        name: "sync the output, then write it",
        file: "src/sink/file_roll/extent.rs",
        edits: &[(
            r#"file.write(self.offset, parts).doing("write", self.path())?; file.sync().doing("sync", self.path())"#,
            r#"file.sync().doing("sync", self.path())?; file.write(self.offset, parts).doing("write", self.path())"#,
        )],
    },
    Mistake {
        name: "sync the output's directory, then create the file",
        file: "src/sink/file_roll/mod.rs",
        edits: &[
            (r#"disk.sync_dir(parent).doing("sync", parent)?;"#, ""),
            (
                "match disk.open(&path, Open::Create(Access::Shared)) {",
                r#"disk.sync_dir(&self.directory).doing("sync", &path)?;
                   match disk.open(&path, Open::Create(Access::Shared)) {"#,
            ),
        ],
    },
];

/// Each other precaution, left out.
pub const OMISSIONS: &[Mistake] = &[
    Mistake {
        name: "carry on in a segment after a failed sync",
        file: "wal/src/group.rs",
        edits: &[("self.logs[index].doubt()", "_ = index")],
    },
    Mistake {
        name: "believe the page cache at recovery",
        file: "wal/src/recovery/replay.rs",
        edits: &[("Open::Uncached", "Open::Read")],
    },
    Mistake {
        name: "believe the page cache when finishing again",
        file: "src/sink/file_roll/extent.rs",
        edits: &[("extent.fill(&*file, &found)?;", "file.sync()?;")],
    },
    Mistake {
        name: "keep a round that another log lacks",
        file: "wal/src/recovery/decide.rs",
        edits: &[(
            "last.record.peers.iter().all(has_it)",
            "last.record.peers.iter().all(has_it) || true",
        )],
    },
    Mistake {
        name: "take a later round for the one that failed",
        file: "wal/src/recovery/decide.rs",
        edits: &[("self.has_gaps && self.epoch > round", "self.epoch > round")],
    },
    Mistake {
        name: "give a reopening commit an epoch of its own",
        file: "wal/src/log/mod.rs",
        edits: &[(
            "let epoch = self.view.state().epoch;",
            "let epoch = Epoch(self.view.state().epoch.0 + 1);",
        )],
    },
    Mistake {
        name: "start a commit in the sector of the last",
        file: "wal/src/format/mod.rs",
        edits: &[("BLOCK_BYTES: u64 = 4096", "BLOCK_BYTES: u64 = 64")],
    },
    Mistake {
        name: "write each record once",
        file: "wal/src/log/mod.rs",
        edits: &[("contents.push(content(Kind::Record, 0, record));", "")],
    },
    Mistake {
        name: "start a new log without its sources' positions",
        file: "wal/src/store.rs",
        edits: &[(
            "own(owner) != Some(owned)",
            "own(owner) != Some(owned) && false",
        )],
    },
    Mistake {
        name: "requeue an interceptor's dead letter where it lies",
        file: "src/agent/amend/mod.rs",
        edits: &[("self.travellers.insert(range)", "self.freed.insert(range)")],
    },
    Mistake {
        name: "move events one log at a time",
        file: "src/agent/amend/travel.rs",
        edits: &[(
            "Round::from_iter(round)",
            "{
let mut rest = Round::from_iter(round);
let last = Round::from_iter(rest.pop_last());
let _ = group.commit(&rest).map_err(|why| halfway(&why))?;
last }",
        )],
    },
    Mistake {
        name: "hold two files in reserve",
        file: "wal/src/log/spares.rs",
        edits: &[("RESERVE: usize = 4", "RESERVE: usize = 2")],
    },
    Mistake {
        name: "claim an hdfs file whose name is not durable",
        file: "src/sink/hdfs/store.rs",
        edits: &[(
            "persist(&*self.fs, volume, directories, self.threads)?;",
            "drop(directories);",
        )],
    },
    Mistake {
        name: "claim an hdfs file whose directory is not durable",
        file: "src/sink/hdfs/store.rs",
        edits: &[("by_parent.into_values()", "by_parent.into_values().take(0)")],
    },
    Mistake {
        name: "settle an hdfs file whose rename is not durable",
        file: "src/sink/hdfs/claim.rs",
        edits: &[(
            "persist(&*fs, volume, directories, volumes.threads)?;",
            "drop(directories);",
        )],
    },
    Mistake {
        name: "forget an hdfs file whose removal is not durable",
        file: "src/sink/hdfs/notes.rs",
        edits: &[(
            "persist(&*fs, volume, directories, volumes.threads)?;",
            "drop(directories);",
        )],
    },
    Mistake {
        name: "create an hdfs file that is not noted",
        file: "src/sink/hdfs/store.rs",
        edits: &[("intents.chain(", "intents.take(0).chain(")],
    },
];
