//! A line is shipped once, whatever becomes of its file.

use crate::site::Site;

#[test]
fn a_renamed_file_keeps_its_position() {
    for pattern in ["app.log", "app.log.*"] {
        let mut site = Site::taildir(pattern, "");
        site.log("app.log", 0..1000);
        site.agent.start();
        site.wait_for(1000);
        for round in 1..=100 {
            site.log("app.log", round * 1000..round * 1000 + 500);
            site.rename("app.log", &format!("app.log.{round}"));
            site.log("app.log", round * 1000 + 500..round * 1000 + 1000);
        }
        site.finish(101_000);
        site.assert_exact(101_000);
    }
}
