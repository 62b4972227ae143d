//! Apache Kafka: one process that is both broker and KRaft controller.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::install::{copy_folder, once, require};
use crate::process::{Launch, Ready};
use crate::site::Site;
use crate::{PASSWORD, USER, output};

const POM: &str = include_str!("kafka.pom.xml");
const PROPERTIES: &str = include_str!("kafka.properties");
const GUARDED: &str = include_str!("guarded.properties");
const TOKEN_JUDGE: &str = include_str!("TokenJudge.java");
const COPY_DEPENDENCIES: &str =
    "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies";
pub const CLUSTER_ID: &str = "YmlkdGFsbHktdGVzdGJlZA";

/// Leaves the jars in `libs`, and formatted storage in `data` for each server to copy.
pub fn install() -> Result<PathBuf> {
    require("java", "install a JDK, version 17 or later")?;
    once("kafka-4", &format!("{POM}{USER}:{PASSWORD}"), |folder| {
        require("mvn", "install Maven")?;
        fs::create_dir(folder)?;
        fs::write(folder.join("pom.xml"), POM)?;
        let mut maven = Command::new("mvn");
        maven.args(["--batch-mode", "--quiet", COPY_DEPENDENCIES, "-DoutputDirectory=libs"]);
        output(maven.current_dir(folder))?;

        fs::write(folder.join("format.properties"), properties(&Site::new("kafka")?))?;
        let mut format = java(folder, "error", "kafka.tools.StorageTool");
        format.args(["format", "--cluster-id", CLUSTER_ID, "--config", "format.properties"]);
        for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
            format.args(["--add-scram", &format!("{mechanism}=[name={USER},password={PASSWORD}]")]);
        }
        output(format.current_dir(folder)).map(drop)
    })
}

pub fn prepare(installed: &Path, site: &Site) -> Result<Launch> {
    copy_folder(&installed.join("data"), &site.path("data"))?;
    let identity = [fs::read(site.path("key.pem"))?, fs::read(site.path("cert.pem"))?];
    fs::write(site.path("keystore.pem"), identity.concat())?;
    fs::write(site.path("server.properties"), properties(site))?;
    let mut command = java(installed, "info", "kafka.Kafka");
    command.arg("server.properties");
    let url = format!("kafka://127.0.0.1:{}", site.port.number);
    Ok(Launch::new(command, url, Ready::Logs("Kafka Server started")))
}

/// The same, with ACLs and tokens.
pub fn prepare_guarded(installed: &Path, site: &Site) -> Result<Launch> {
    let launch = prepare(installed, site)?;
    fs::write(site.path("server.properties"), properties(site) + GUARDED)?;
    fs::write(site.path("TokenJudge.java"), TOKEN_JUDGE)?;
    require("javac", "install a JDK, version 17 or later")?;
    let mut compiler = Command::new("javac");
    compiler.args(["-proc:none", "-d", "classes", "-cp"]).arg(installed.join("libs/*"));
    output(compiler.arg("TokenJudge.java").current_dir(site.folder()))?;
    Ok(launch)
}

fn properties(site: &Site) -> String {
    PROPERTIES
        .replace("{port}", &site.port.number.to_string())
        .replace("{tls_port}", &site.tls_port.number.to_string())
        .replace("{controller_port}", &site.inner_port.number.to_string())
        .replace("{user}", USER)
        .replace("{password}", PASSWORD)
}

/// A JVM that is quick to start rather than quick to run.
pub fn java(installed: &Path, log_level: &str, class: &str) -> Command {
    let mut java = Command::new("java");
    java.args(["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]);
    java.arg(format!("-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}"));
    // `classes` is in the server's own folder, if it has any.
    java.arg("-cp").arg(installed.join("libs/*:classes")).arg(class);
    java
}
