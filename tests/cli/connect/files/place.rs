//! A folder or a MinIO bucket, as other programs than bidtally see it.

use std::fs;
use std::process::Command;

use bidtally_testbed::{Service, System, output, python};
use serde_json::Value;

use crate::support::Folder;

/// Runs `tool.py` in a folder.
fn tool(mut python: Command, folder: &Folder, arguments: &[&str]) -> Value {
    python.current_dir(folder.path("")).args(["-c", include_str!("tool.py")]).args(arguments);
    output(&mut python).unwrap().parse().unwrap()
}

/// Each statement's rows, with every value as text.
pub fn duckdb(folder: &Folder, statements: &[&str]) -> Vec<Vec<Value>> {
    let arguments = [&["query"], statements].concat();
    serde_json::from_value(tool(Command::new(python().unwrap()), folder, &arguments)).unwrap()
}

/// A new bucket.
pub struct Bucket {
    pub minio: Service,
    pub name: String,
}

impl Bucket {
    pub fn new() -> Self {
        let minio = Service::start(System::Minio).unwrap();
        let name = format!("bucket{:012x}", fastrand::u64(..1 << 48));
        minio.create_bucket(&name).unwrap();
        Self { minio, name }
    }

    /// A `url` and `options` that need no environment.
    pub fn keys(&self, prefix: &str) -> String {
        let (endpoint, user, secret) =
            (self.minio.endpoint(), self.minio.user(), self.minio.password());
        format!(
            "url = 's3://{}/{prefix}'\noptions = {{ endpoint = '{endpoint}', region = 'us-east-1', \
             access_key_id = '{user}', secret_access_key = '{secret}' }}",
            self.name
        )
    }

    fn tool(&self, folder: &Folder, command: &str, arguments: &[&str]) -> Value {
        tool(self.minio.client().unwrap(), folder, &[&[command, &self.name], arguments].concat())
    }

    /// Makes the folder's `out` a copy of the prefix `out`, and gives each key's ETag.
    pub fn mirror(&self, folder: &Folder) -> Value {
        fs::remove_dir_all(folder.path("out")).ok();
        self.tool(folder, "mirror", &["."])
    }

    pub fn put(&self, folder: &Folder, key: &str, content: impl AsRef<[u8]>) {
        folder.write("upload", content);
        self.tool(folder, "put", &[key, "upload"]);
    }

    pub fn unfinished_uploads(&self, folder: &Folder, key: &str) -> Value {
        self.tool(folder, "uploads", &[key])
    }
}

/// Gives a file its name only once it is whole.
pub fn drop_in(folder: &Folder, name: &str, content: impl AsRef<[u8]>) {
    folder.write("draft", content);
    fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
    fs::rename(folder.path("draft"), folder.path(name)).unwrap();
}

pub fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, text.as_ref()).unwrap();
    encoder.finish().unwrap()
}
