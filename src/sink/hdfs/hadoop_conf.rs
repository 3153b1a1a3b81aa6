//! Reads Hadoop's `core-site.xml` and `hdfs-site.xml`, with their includes and `${...}`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use roxmltree::{Document, Node, ParsingOptions};

const FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];
const XINCLUDE: &str = "http://www.w3.org/2001/XInclude";

/// Files may include one another in a circle.
const MAX_INCLUDES: usize = 100;
/// Hadoop's own limit for one value.
const MAX_SUBSTITUTIONS: usize = 20;

/// It may hold secrets.
#[derive(Clone, Default)]
pub struct HadoopConf {
    /// Where it is from.
    pub dir: Option<PathBuf>,
    values: BTreeMap<String, String>,
}

#[derive(Default)]
struct Reader {
    values: BTreeMap<String, String>,
    finals: BTreeSet<String>,
    files: usize,
}

impl HadoopConf {
    /// From the first place that has one of the files, where `flume-ng` would find them. It is
    /// empty if none has.
    pub fn find(flume_conf_dir: Option<&str>) -> Result<HadoopConf, String> {
        let variable = |name| env::var_os(name).map(PathBuf::from);
        let places = [
            flume_conf_dir.map(PathBuf::from),
            variable("HADOOP_CONF_DIR"),
            variable("HADOOP_HOME").map(|home| home.join("etc/hadoop")),
            Some("/etc/hadoop/conf".into()),
        ];
        let found = places.into_iter().flatten().find(|dir| has_files(dir));
        found.map_or(Ok(HadoopConf::default()), |dir| HadoopConf::read(&dir))
    }

    pub fn read(dir: &Path) -> Result<HadoopConf, String> {
        if !has_files(dir) {
            return Err(format!("{dir:?} has no {}", FILES.join(" and no ")));
        }
        let mut reader = Reader::default();
        for file in FILES
            .map(|name| dir.join(name))
            .iter()
            .filter(|file| file.exists())
        {
            reader.file(file)?;
        }
        let raw = &reader.values;
        let expanded = raw
            .iter()
            .map(|(key, value)| (key.clone(), expand(value, raw)));
        Ok(HadoopConf {
            dir: Some(dir.to_owned()),
            values: expanded.collect(),
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    #[cfg(feature = "hdfs")]
    pub fn values(&self) -> &BTreeMap<String, String> {
        &self.values
    }
}

fn has_files(dir: &Path) -> bool {
    FILES.iter().any(|name| dir.join(name).exists())
}

impl Reader {
    fn file(&mut self, path: &Path) -> Result<(), String> {
        let cannot = |error: &dyn std::fmt::Display| format!("cannot read {path:?}: {error}");
        self.files += 1;
        if self.files > MAX_INCLUDES {
            return Err(cannot(&"the files include one another without end"));
        }
        let bytes = fs::read(path).map_err(|error| cannot(&error))?;
        let text = String::from_utf8_lossy(&bytes);
        let options = ParsingOptions {
            allow_dtd: true,
            ..ParsingOptions::default()
        };
        let document = Document::parse_with_options(&text, options);
        let document = document.map_err(|error| cannot(&error))?;
        let dir = path.parent().unwrap_or(path);
        for node in document.descendants().filter(Node::is_element) {
            if node.has_tag_name((XINCLUDE, "include")) {
                let href = node.attribute("href").unwrap_or_default();
                let included = dir.join(href.trim_start_matches("file:"));
                if included.exists() || child(node, "fallback").is_none() {
                    self.file(&included)?;
                }
            } else if node.has_tag_name("property") {
                self.property(node);
            }
        }
        Ok(())
    }

    fn property(&mut self, node: Node) {
        let field = |name| {
            let text = child(node, name).and_then(|field| field.text());
            let text = text.or(node.attribute(name)).map(str::trim);
            text.filter(|text| !text.is_empty())
        };
        let Some((name, value)) = field("name").zip(field("value")) else {
            return;
        };
        if !self.finals.contains(name) {
            self.values.insert(name.to_owned(), value.to_owned());
        }
        if field("final") == Some("true") {
            self.finals.insert(name.to_owned());
        }
    }
}

fn child<'a, 'text>(node: Node<'a, 'text>, name: &str) -> Option<Node<'a, 'text>> {
    node.children().find(|child| child.has_tag_name(name))
}

/// Replaces references, the innermost first, up to one that stands for nothing.
fn expand(value: &str, values: &BTreeMap<String, String>) -> String {
    let mut value = value.to_owned();
    for _ in 0..MAX_SUBSTITUTIONS {
        let replacement = value.find("${").and_then(|first| {
            let end = first + value[first..].find('}')?;
            let start = value[..end].rfind("${")?;
            Some((start..=end, look_up(&value[start + 2..end], values)?))
        });
        let Some((reference, text)) = replacement else {
            break;
        };
        value.replace_range(reference, &text);
    }
    value
}

fn look_up(name: &str, values: &BTreeMap<String, String>) -> Option<String> {
    let Some(variable) = name.strip_prefix("env.") else {
        let of_java = || env::var("USER").ok().filter(|_| name == "user.name");
        return values.get(name).cloned().or_else(of_java);
    };
    match variable.split_once(":-").or(variable.split_once('-')) {
        Some((variable, fallback)) => Some(env::var(variable).unwrap_or(fallback.to_owned())),
        None => env::var(variable).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(files: &[(&str, &str)]) -> Result<HadoopConf, String> {
        let dir = tempfile::tempdir().unwrap();
        for (name, inside) in files {
            let text = format!(r#"<configuration xmlns:xi="{XINCLUDE}">{inside}</configuration>"#);
            fs::write(dir.path().join(name), text).unwrap();
        }
        HadoopConf::read(dir.path())
    }

    #[test]
    fn includes_references_and_final_values_work_as_in_hadoop() {
        let core = r#"<xi:include href="more.xml"/>
            <xi:include href="absent.xml"><xi:fallback/></xi:include>
            <property><name> a </name><value>
                hdfs://${host.${n}}:${env.FLUME_WAL_UNSET:-8020}/${nothing}
            </value><final>true</final></property>"#;
        let more = r#"<property name="n" value="1"/><property name="host.2" value="h"/>"#;
        let hdfs = r#"<property name="n" value="2"/><property name="a" value="late"/>"#;
        let conf = read(&[(FILES[0], core), ("more.xml", more), (FILES[1], hdfs)]).unwrap();
        assert_eq!(conf.get("a"), Some("hdfs://h:8020/${nothing}"));
    }

    #[test]
    fn a_file_that_cannot_be_read_is_named() {
        for inside in ["<property>", r#"<xi:include href="core-site.xml"/>"#] {
            let error = read(&[(FILES[0], inside)]).err().unwrap();
            assert!(error.contains(FILES[0]), "{error}");
        }
    }
}
