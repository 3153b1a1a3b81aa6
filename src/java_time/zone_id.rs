//! The ids that `java.util.TimeZone` knows, as the value of a property.

use jiff::tz::TimeZone;

use super::parse::Cursor;
use super::zone::offset;
use crate::config::Value;

/// Java's own abbreviations, which the time zone database lacks.
const SHORT_IDS: &str = "ACT=Australia/Darwin AET=Australia/Sydney \
    AGT=America/Argentina/Buenos_Aires ART=Africa/Cairo AST=America/Anchorage \
    BET=America/Sao_Paulo BST=Asia/Dhaka CAT=Africa/Harare CNT=America/St_Johns \
    CST=America/Chicago CTT=Asia/Shanghai EAT=Africa/Addis_Ababa ECT=Europe/Paris \
    IET=America/Indiana/Indianapolis IST=Asia/Kolkata JST=Asia/Tokyo MIT=Pacific/Apia \
    NET=Asia/Yerevan NST=Pacific/Auckland PLT=Asia/Karachi PNT=America/Phoenix \
    PRT=America/Puerto_Rico PST=America/Los_Angeles SST=Pacific/Guadalcanal VST=Asia/Ho_Chi_Minh";

impl Value for TimeZone {
    fn parse(text: &str) -> Result<Self, String> {
        let found = match text.strip_prefix("GMT") {
            Some("") => Some(TimeZone::UTC),
            Some(rest) if rest.starts_with(['+', '-']) => whole_offset(rest),
            _ => {
                let long = |pair: &'static str| pair.strip_prefix(text)?.strip_prefix('=');
                TimeZone::get(SHORT_IDS.split(' ').find_map(long).unwrap_or(text)).ok()
            }
        };
        let expected = "a zone of this machine's tzdata, such as Asia/Tokyo, or one like GMT+09:00";
        found.ok_or(expected.into())
    }

    fn fallback() -> Option<(Self, &'static str)> {
        Some((TimeZone::UTC, "GMT"))
    }
}

fn whole_offset(text: &str) -> Option<TimeZone> {
    // In `+530` the hours have one digit.
    let is_short = text.len() == 4 && !text.contains(':');
    let text = format!(
        "{}{}{}",
        &text[..1],
        if is_short { "0" } else { "" },
        &text[1..]
    );
    let mut cursor = Cursor(&text);
    offset(&mut cursor).filter(|_| cursor.0.is_empty())
}
