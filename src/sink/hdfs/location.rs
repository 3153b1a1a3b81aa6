//! Takes a Hadoop URI apart.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::hadoop_conf::HadoopConf;

/// A file system. Claims and notes hold one, so it has no secret, and the order of the variants is
/// part of their format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Volume {
    Local,
    /// With its scheme, and a NameNode or a name service.
    Hdfs(String),
    /// A bucket.
    S3(String),
}

pub struct Location {
    pub volume: Volume,
    /// Absolute, but for one on HDFS that starts from the user's home.
    pub path: String,
    /// What an S3 URI has before its `@`.
    #[cfg_attr(not(feature = "s3"), expect(dead_code))]
    pub keys: Option<(String, String)>,
}

impl Location {
    /// Reads `uri`, or says what is wrong with it, without quoting any keys.
    pub fn parse(uri: &str, conf: &HadoopConf) -> Result<Location, String> {
        if uri.ends_with("://") {
            return Err("no fixed host or bucket follows its `://`".into());
        }
        let (scheme, authority, path) = split(uri);
        let path = &tidy(path);
        let default = conf.get("fs.defaultFS").or(conf.get("fs.default.name"));
        let (default_scheme, default_authority, _) = split(default.unwrap_or("file:///"));
        let scheme = scheme.or(default_scheme).unwrap_or("hdfs");
        let authority = match authority {
            "" if Some(scheme) == default_scheme => default_authority,
            given => given,
        };
        let (login, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let scheme = scheme.to_ascii_lowercase();
        let volume = match scheme.as_str() {
            "file" if matches!(host, "" | "localhost") => Volume::Local,
            "file" => return Err("a `file:` URI has one slash or three before its path".into()),
            "hdfs" | "viewfs" | "s3a" | "s3n" | "s3" if host.is_empty() => {
                return Err(format!("no fixed host or bucket follows `{scheme}://`"));
            }
            "hdfs" | "viewfs" if !is_host(host) => {
                return Err(format!(
                    "what follows `{scheme}://` is not a host and a port"
                ));
            }
            "hdfs" | "viewfs" => Volume::Hdfs(format!("{scheme}://{host}")),
            "s3a" | "s3n" | "s3" if is_host(host) && !host.contains(':') => Volume::S3(host.into()),
            "s3a" | "s3n" | "s3" => return Err(format!("no bucket follows `{scheme}://`")),
            _ => {
                return Err(format!(
                    "flume-wal does not have the file system `{scheme}`"
                ));
            }
        };
        let keys = login.split_once(':');

        Ok(Location {
            path: match volume {
                // A claim must find its file even if the agent restarts in another directory.
                Volume::Local if !path.starts_with('/') => {
                    format!("{}/{path}", working_directory()?)
                }
                _ => path.to_owned(),
            },
            keys: keys.map(|(id, secret)| (id.to_owned(), secret.to_owned())),
            volume,
        })
    }
}

/// The scheme, the authority and the path.
fn split(uri: &str) -> (Option<&str>, &str, &str) {
    let is_scheme = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric());
    let with_scheme = uri.split_once(':').filter(|(word, _)| is_scheme(word));
    let Some((scheme, rest)) = with_scheme else {
        return (None, "", uri);
    };
    let Some(rest) = rest.strip_prefix("//") else {
        return (Some(scheme), "", rest);
    };
    let slash_from = |at: usize| rest[at..].find('/').map_or(rest.len(), |more| at + more);
    // A secret key may hold slashes.
    let has_keys = scheme.starts_with(['s', 'S']) && rest[..slash_from(0)].contains(':');
    let host_at = rest.find('@').filter(|_| has_keys).unwrap_or(0);
    let (authority, path) = rest.split_at(slash_from(host_at));
    (
        Some(scheme),
        authority,
        if path.is_empty() { "/" } else { path },
    )
}

/// `path` without `.` and double slashes, which Hadoop's client takes out and a NameNode refuses.
fn tidy(path: &str) -> String {
    let parts = path.split_inclusive('/').enumerate();
    let needed = parts.filter(|&(at, part)| part != "./" && (part != "/" || at == 0));
    needed.map(|(_, part)| part).collect()
}

fn is_host(text: &str) -> bool {
    let (name, port) = match text.rsplit_once(':') {
        Some(parts) if !text.ends_with(']') => parts,
        _ => (text, "0"),
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._[:]".contains(c);
    !name.is_empty() && name.chars().all(is_plain) && port.parse::<u16>().is_ok()
}

fn working_directory() -> Result<String, String> {
    let dir = std::env::current_dir().ok();
    let dir = dir.and_then(|dir| dir.into_os_string().into_string().ok());
    dir.ok_or("it is relative, and the working directory is gone or its name is not UTF-8".into())
}

impl Volume {
    /// `path` as users would write it.
    pub fn uri(&self, path: &str) -> String {
        let is_in_home = matches!(self, Volume::Hdfs(_)) && !path.starts_with('/');
        format!("{self}{}{path}", if is_in_home { "/~/" } else { "" })
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Volume::Local => f.write_str("file://"),
            Volume::Hdfs(url) => f.write_str(url),
            Volume::S3(bucket) => write!(f, "s3a://{bucket}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(uri: &str) -> Result<Location, String> {
        Location::parse(uri, &HadoopConf::default())
    }

    #[test]
    fn each_form_of_uri_finds_its_place() {
        for (uri, expected) in [
            ("/a:b/", "file:///a:b/"),
            ("file:/a/", "file:///a/"),
            ("FILE://localhost/a/", "file:///a/"),
            ("hdfs://[::1]:9000/a/", "hdfs://[::1]:9000/a/"),
            ("hdfs://ns", "hdfs://ns/"),
            ("hdfs://ns//a/.//b/", "hdfs://ns/a/b/"),
            ("s3n://id:se/cr/et@b/a@b/", "s3a://b/a@b/"),
            ("s3://b/a@b/", "s3a://b/a@b/"),
        ] {
            let location = parse(uri).unwrap();
            assert_eq!(location.volume.uri(&location.path), expected);
        }
    }

    #[test]
    fn a_bad_uri_is_refused_without_its_keys() {
        for uri in [
            "file://a/b",
            "hdfs:///a",
            "hdfs://h:x/",
            "ftp://h/",
            "s3a://id:hush@/",
        ] {
            assert!(!parse(uri).err().unwrap().contains("hush"));
        }
    }
}
