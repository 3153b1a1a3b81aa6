//! The names of a `file_roll` sink's files, as Flume's path managers make them.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::config::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathManager {
    /// `<milliseconds at the start>-<n>`
    Default,
    /// `<local time at the roll>-<n>`
    RollTime,
}

impl Value for PathManager {
    fn parse(text: &str) -> Result<Self, String> {
        let class = text.strip_prefix("org.apache.flume.formatter.output.");
        match (text.to_ascii_lowercase().as_str(), class) {
            ("default", _) | (_, Some("DefaultPathManager$Builder")) => Ok(PathManager::Default),
            ("rolltime", _) | (_, Some("RollTimePathManager$Builder")) => Ok(PathManager::RollTime),
            _ => Err("DEFAULT or ROLLTIME".into()),
        }
    }
}

pub struct Names {
    manager: PathManager,
    prefix: String,
    /// With its dot.
    extension: String,
    series: Option<String>,
    /// The files of this series that exist.
    used: u64,
}

impl Names {
    pub fn new(manager: PathManager, prefix: Option<String>, extension: Option<String>) -> Names {
        Names {
            manager,
            prefix: prefix.unwrap_or_default(),
            extension: extension
                .map(|extension| format!(".{extension}"))
                .unwrap_or_default(),
            series: None,
            used: 0,
        }
    }

    /// The name for a file that is opened now. It stays the same until it is [`used`](Self::used).
    pub fn next(&mut self, wall_ms: u64) -> String {
        let series = match (self.manager, &self.series) {
            (PathManager::Default, Some(series)) => series.clone(),
            (PathManager::Default, None) => wall_ms.to_string(),
            (PathManager::RollTime, _) => {
                let now = Timestamp::from_millisecond(wall_ms as i64).unwrap_or_default();
                TimeZone::system()
                    .to_datetime(now)
                    .strftime("%Y%m%d%H%M%S")
                    .to_string()
            }
        };
        if self.series.replace(series.clone()).as_ref() != Some(&series) {
            self.used = 0;
        }
        format!(
            "{}{series}-{}{}",
            self.prefix,
            self.used + 1,
            self.extension
        )
    }

    pub fn used(&mut self) {
        self.used += 1;
    }
}
