//! Reaching the server: URLs, passwords, privileges, TLS, timeouts and lost connections.

use std::net::TcpListener;

use bidtally_testbed::System;

use super::{Database, SITES, check, hits, run};
use crate::connect::suite::WRONG_PASSWORD;
use crate::server::{Expect, Server, folder_for};
use crate::support::Folder;

pub fn folder_at(database: &Database, url: &str, keys: &str) -> Folder {
    folder_for(&format!("{SITES}\n[sinks.db]\n{}{keys}", database.keys(url)), "")
}

pub fn bad_urls_are_refused_without_their_passwords(database: &mut Database) {
    let scheme = database.system.name();
    for (url, cause) in [
        ("http://u:hunter2@127.0.0.1/db".to_owned(), "not a database's URL"),
        (format!("{scheme}://u:12/hunter2@127.0.0.1/db"), "percent-encode"),
        (format!("{scheme}://u:x@hunter2@127.0.0.1/db"), "percent-encode"),
        (format!("{scheme}://u:hunter2@127.0.0.1:port/db"), "port"),
        (format!("{scheme}://u:hunter2@127.0.0.1/db?colour=red"), "colour"),
        (format!("{scheme}://u:hunter2@127.0.0.1/db?sslmode=maybe"), "unknown `sslmode`"),
        (format!("{scheme}://u:hunter2@127.0.0.1/db?sslmode=verify-ca"), "name a CA file"),
    ] {
        let refused = folder_at(database, &url, "").bidtally("check -c config.toml").exits(2);
        assert!(!refused.says(cause).stderr.contains("hunter2"));
    }
}

pub fn logins_and_privileges_are_checked(database: &mut Database) {
    database.renew();
    let folder = folder_at(database, &database.service.url_with_password(WRONG_PASSWORD), "");
    let denied = database.pick("Access denied", "password authentication failed");
    assert!(!run(&folder, "", &hits(["a"])).exits(1).says(denied).stderr.contains(WRONG_PASSWORD));
    let folder = folder_at(database, &database.service.url_of("absent"), "");
    let missing = database.pick("Unknown database 'absent'", "\"absent\" does not exist");
    run(&folder, "", &hits(["a"])).exits(1).says(missing);

    let (user, tables) = (&database.name, database.pick("*", "ALL TABLES IN SCHEMA public"));
    let password = database.pick("IDENTIFIED BY", "PASSWORD");
    database.sql(&format!("CREATE USER {user} {password} 'p@ss/w#rd'"));
    database.sql(&format!("GRANT SELECT ON {tables} TO {user}"));
    let url = |password| {
        let (scheme, address) = (database.system.name(), database.service.address());
        format!("{scheme}://{user}{password}@{address}/{user}")
    };
    let folder = folder_at(database, &url(""), "password = 'p@ss/w#rd'");
    check(&folder).exits(1).says("cannot make the table `sites`").says("denied");

    run(&database.folder(SITES, ""), "", &hits(["a"])).exits(0);
    database.sql(&format!("GRANT SELECT, INSERT, UPDATE ON {tables} TO {user}"));
    check(&folder).exits(1).says("cannot write to the table `sites`").says("denied");
    database.sql(&format!("GRANT DELETE ON {tables} TO {user}"));
    let folder = folder_at(database, &url(":p%40ss%2Fw%23rd"), "");
    check(&folder).exits(0);
    run(&folder, "--replace", &hits(["b"])).exits(0);
    assert_eq!(database.sql("SELECT site FROM sites"), ["b"]);

    // The first release made the table without these, and this user may not add them.
    database.sql("ALTER TABLE bidtally_windows DROP COLUMN events, DROP COLUMN complete");
    run(&folder, "--replace", &hits(["c"])).exits(0);
    assert_eq!(database.sql("SELECT site FROM sites"), ["c"]);
}

pub fn tls_follows_the_url(database: &mut Database) {
    let Some(ca_file) = database.service.ca_file() else {
        return bidtally_testbed::note("skipped a test of TLS: the server was not started here");
    };
    database.renew();
    run(&database.folder(SITES, ""), "", &hits(["a"])).exits(0);
    // PostgreSQL's table then records whether each write was encrypted.
    database.sql(database.pick(
        "ALTER TABLE sites ADD tls int",
        "CREATE FUNCTION has_tls() RETURNS int LANGUAGE sql \
         AS 'SELECT ssl::int FROM pg_stat_ssl WHERE pid = pg_backend_pid()'; \
         ALTER TABLE sites ADD tls int DEFAULT has_tls()",
    ));
    // MySQL has no such function, but can insist.
    database.sql(database.pick("SET GLOBAL require_secure_transport = ON", "SELECT 1"));

    let stranger = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap().cert.pem();
    let (mode, ca) = database.pick(("ssl-mode", "ssl-ca"), ("sslmode", "sslrootcert"));
    let (require, full) =
        database.pick(("REQUIRED", "VERIFY_IDENTITY"), ("require", "verify-full"));
    let write = |site: &str, query: String| {
        let folder = folder_at(database, &format!("{}?{query}", database.url()), "");
        folder.write("ca.pem", std::fs::read(&ca_file).unwrap());
        folder.write("stranger.pem", &stranger);
        run(&folder, "--replace", &hits([site]))
    };
    for (site, query) in [
        ("usual", String::new()),
        ("required", format!("{mode}={require}")),
        ("verified", format!("{mode}={full}&{ca}=ca.pem")),
    ] {
        write(site, query).exits(0);
        let found = database.sql("SELECT site, tls FROM sites");
        assert_eq!(found, [format!("{site}|{}", database.pick("NULL", "1"))]);
    }
    write("x", format!("{mode}={full}")).exits(1).says("invalid peer certificate");
    write("x", format!("{ca}=stranger.pem")).exits(1).says("invalid peer certificate");
    let weak = format!("{mode}={require}&{ca}=stranger.pem");
    write("x", weak).exits(1).says("invalid peer certificate");
    write("x", format!("{ca}=absent.pem")).exits(1).says("absent.pem");

    let plain = write("plain", format!("{mode}=disable"));
    if database.system == System::Mysql {
        plain.exits(1).says("insecure transport");
        database.sql("SET GLOBAL require_secure_transport = OFF");
        write("plain", format!("{mode}=DISABLED")).exits(0);
    }
    let found = database.sql("SELECT site, tls FROM sites");
    assert_eq!(found, [database.pick("plain|NULL", "plain|0")]);
}

pub fn a_silent_server_times_out(database: &mut Database) {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("{}://u:p@{}/db", database.system.name(), silent.local_addr().unwrap());
    check(&folder_at(database, &url, "timeout = '1s'")).exits(1).says("no answer within");
}

pub fn a_closed_idle_connection_is_no_failure(database: &mut Database) {
    database.renew();
    let folder = database.folder(SITES, "");
    let server = Server::start(&folder);
    server.post("hits", hits(["a"])).gives(200);
    server.flush();
    let connections = database.sql(database.pick(
        "SELECT concat('KILL ', id, ';') FROM information_schema.processlist \
         WHERE db = DATABASE() AND id <> connection_id()",
        "SELECT format('SELECT pg_terminate_backend(%s, 60000);', pid) FROM pg_stat_activity \
         WHERE datname = current_database() AND application_name = 'bidtally'",
    ));
    assert_eq!(connections.len(), 1);
    database.sql(&connections[0]);
    server.post("hits", hits(["a"])).gives(200);
    server.flush();
    assert_eq!(database.sql("SELECT site, hits FROM sites"), ["a|2"]);
    assert!(!server.log().contains("tried again"), "{}", server.log());
}
