//! Sets up a client for a bucket, from Hadoop's `fs.s3a.*` and from the `AWS_*` variables.

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};

use crate::sink::hdfs::fs::Access;
use crate::sink::hdfs::location::Volume;

pub struct Settings {
    pub builder: AmazonS3Builder,
    /// Whether the server takes `If-None-Match`.
    pub is_conditional: bool,
}

struct Bucket<'a> {
    name: &'a str,
    access: &'a Access,
}

/// `builder` has what the environment says, which counts where Hadoop's configuration is silent.
pub fn read(name: &str, access: &Access, builder: AmazonS3Builder) -> Result<Settings, String> {
    let bucket = Bucket { name, access };
    let builder = bucket.with_endpoint(builder.with_bucket_name(name));
    let builder = bucket.with_encryption(bucket.with_keys(builder)?)?;
    Ok(Settings {
        builder,
        is_conditional: bucket.flag("create.conditional.enabled") != Some(false),
    })
}

impl Bucket<'_> {
    fn get(&self, key: &str) -> Option<&str> {
        let own = self
            .access
            .conf
            .get(&format!("fs.s3a.bucket.{}.{key}", self.name));
        own.or_else(|| self.access.conf.get(&format!("fs.s3a.{key}")))
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)
            .map(|value| value.eq_ignore_ascii_case("true"))
    }

    fn with_endpoint(&self, mut builder: AmazonS3Builder) -> AmazonS3Builder {
        let endpoint = self.get("endpoint");
        if let Some(region) = self.get("endpoint.region").or(endpoint.and_then(region_of)) {
            builder = builder.with_region(region);
        }
        let Some(endpoint) = endpoint else {
            return builder;
        };
        let is_plain = self.flag("connection.ssl.enabled") == Some(false);
        let (scheme, host) = endpoint
            .split_once("://")
            .unwrap_or((if is_plain { "http" } else { "https" }, endpoint));
        // As in Amazon's own client, a bucket goes into the host's name only where it can.
        let is_address = host.starts_with('[')
            || host.split([':', '/']).next().is_some_and(|name| {
                name == "localhost" || name.parse::<std::net::Ipv4Addr>().is_ok()
            });
        let in_host =
            self.flag("path.style.access") != Some(true) && !is_address && !self.name.contains('.');
        let bucket = if in_host {
            format!("{}.", self.name)
        } else {
            String::new()
        };
        builder
            .with_config(
                Key::S3Endpoint,
                format!("{scheme}://{bucket}{}", host.trim_end_matches('/')),
            )
            .with_virtual_hosted_style_request(in_host)
    }

    fn with_keys(&self, builder: AmazonS3Builder) -> Result<AmazonS3Builder, String> {
        let Access { conf, location, .. } = self.access;
        let of_uri = location
            .keys
            .as_ref()
            .filter(|_| location.volume == Volume::S3(self.name.into()));
        let of_uri = of_uri.map(|(id, secret)| (id.as_str(), secret.as_str()));
        let of_old = |scheme| {
            conf.get(&format!("fs.{scheme}.awsAccessKeyId"))
                .zip(conf.get(&format!("fs.{scheme}.awsSecretAccessKey")))
        };
        let keys = of_uri.or(self.get("access.key").zip(self.get("secret.key")));
        if let Some((id, secret)) = keys.or(of_old("s3n")).or(of_old("s3")) {
            let credential = object_store::aws::AwsCredential {
                key_id: id.into(),
                secret_key: secret.into(),
                token: self.get("session.token").map(String::from),
            };
            let provider = object_store::StaticCredentialProvider::new(credential);
            return Ok(builder.with_credentials(std::sync::Arc::new(provider)));
        }
        // Only Amazon's servers know the role of a machine, so for others nobody is asked for it.
        let endpoint = builder
            .get_config_value(&Key::S3Endpoint)
            .or(builder.get_config_value(&Key::Endpoint));
        let has_keys = [Key::AccessKeyId, Key::WebIdentityTokenFile]
            .iter()
            .any(|key| builder.get_config_value(key).is_some());
        if !has_keys && endpoint.is_some_and(|endpoint| !endpoint.contains(".amazonaws.com")) {
            return Err("there are no keys for it; set `fs.s3a.access.key` and `fs.s3a.secret.key` in core-site.xml, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY".into());
        }
        Ok(builder)
    }

    fn with_encryption(&self, builder: AmazonS3Builder) -> Result<AmazonS3Builder, String> {
        let algorithm = self
            .get("encryption.algorithm")
            .or(self.get("server-side-encryption-algorithm"));
        let key = self
            .get("encryption.key")
            .or(self.get("server-side-encryption.key"));
        let with_kind = |builder: AmazonS3Builder, kind| {
            let name = "aws_server_side_encryption".parse();
            name.map(|name| builder.with_config(name, kind))
                .map_err(|error| error.to_string())
        };
        match (algorithm, key) {
            (None, _) => Ok(builder),
            (Some("AES256" | "SSE-S3"), _) => with_kind(builder, "AES256"),
            (Some("SSE-KMS"), None) => with_kind(builder, "aws:kms"),
            (Some("SSE-KMS"), Some(key)) => Ok(builder.with_sse_kms_encryption(key)),
            (Some("DSSE-KMS"), Some(key)) => Ok(builder.with_dsse_kms_encryption(key)),
            _ => Err("flume-wal does not have that `fs.s3a.encryption.algorithm`; use AES256, SSE-KMS or DSSE-KMS".into()),
        }
    }
}

/// The region in a name such as `s3.eu-west-1.amazonaws.com`.
fn region_of(endpoint: &str) -> Option<&str> {
    let (before, _) = endpoint.split_once(".amazonaws.com")?;
    let last = before.trim_end_matches(".vpce").rsplit(['.', '/']).next()?;
    Some(last.trim_start_matches("s3-")).filter(|region| region.contains('-'))
}
