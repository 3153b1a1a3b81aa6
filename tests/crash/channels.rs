//! Every channel type is exactly-once.

use crate::flow;

#[test]
fn a_memory_channel_survives_kills() {
    flow(&["type = memory"]).survive_kills(200);
}

#[test]
fn a_file_channel_survives_kills() {
    flow(&["type = file"]).survive_kills(200);
}

#[test]
fn a_fan_out_survives_kills_in_both_channels() {
    flow(&["type = memory", "type = file"]).survive_kills(200);
}

#[test]
fn a_spillable_memory_channel_survives_kills() {
    flow(&["type = spillablememory"]).survive_kills(40);
}

#[test]
fn a_jdbc_channel_survives_kills() {
    flow(&["type = jdbc"]).survive_kills(40);
}
