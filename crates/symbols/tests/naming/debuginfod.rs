//! Debug files come from servers on loopback, by the conventions of elfutils' client.

use std::fs;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use heaplapse_symbols::{Debuginfod, Search};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::debug_files::SPLIT;
use crate::server::{Server, answer, read_head};
use crate::{INLINED_FRAMES, Program};

const CACHED: &str = "home/.cache/debuginfod_client/abcdef/debuginfo";

/// A stripped program, with its debug file in `names`.
fn stripped() -> Program {
    Program::inlining(&format!("-Wl,--build-id=0xabcdef {SPLIT}; mkdir home"))
}

fn names(program: &Program) -> Vec<u8> {
    fs::read(program.path("names")).unwrap()
}

fn found(program: &Program) -> Vec<u8> {
    answer("200 OK", &names(program))
}

fn missing() -> Vec<u8> {
    answer("404 Not Found", b"")
}

/// In a value, `~` is the program's folder.
fn search(program: &Program, urls: &str, variables: &[(&str, &str)]) -> Search {
    let all = [variables, &[("DEBUGINFOD_URLS", urls), ("HOME", "~/home")]].concat();
    let variable = |name: &str| {
        let (_, value) = all.iter().find(|(key, _)| *key == name)?;
        Some(value.replace('~', program.folder.path().to_str().unwrap()).into())
    };
    Search::new(Vec::new(), Debuginfod::from_variables(variable))
}

/// And leaves the cache empty.
#[track_caller]
fn assert_fetched(program: &Program, urls: &str, variables: &[(&str, &str)]) {
    let search = search(program, urls, variables);
    assert_eq!(program.frames_with(&search), INLINED_FRAMES, "{:?}", search.failure());
    assert_eq!(fs::read(program.path(CACHED)).unwrap(), names(program));
    program.sh("rm -rf home/.cache");
}

/// Neither the file nor a miss is cached.
#[track_caller]
fn assert_fails(program: &Program, urls: &str, variables: &[(&str, &str)], cause: &str) -> Search {
    let search = search(program, urls, variables);
    assert_eq!(program.frames_with(&search), [""; 0]);
    let warning = program.open().warning(&search).message;
    assert!(warning.contains("debuginfod failed") && warning.contains(cause), "{warning}");
    assert_eq!(program.sh("find home -name 'debuginfo' -o -name 'debuginfo.*'"), "");
    search
}

#[test]
fn a_file_is_fetched_from_the_server_that_has_it_and_cached() {
    let program = stripped();
    let lacking = Server::answering(&[missing()]);
    let wrong = Server::answering(&[answer("200 OK", &fs::read("/bin/sh").unwrap())]);
    let right = Server::answering(&[found(&program)]);
    let urls = format!("{} {} {} {}", lacking.url(), lacking.address, wrong.url(), right.address);
    for _ in 0..2 {
        let servers = Debuginfod::new(&urls, Some(program.path("cache")), Duration::from_secs(60));
        assert_eq!(program.frames_with(&Search::new(Vec::new(), Some(servers))), INLINED_FRAMES);
    }
    let requests = right.requests();
    assert!(requests.len() == 1 && requests[0].starts_with("get /buildid/abcdef/debuginfo "), "{requests:?}");
    assert_eq!(lacking.requests().len(), 1);
    assert_eq!(program.sh("stat -c %a cache cache/abcdef cache/abcdef/*"), "700\n700\n400\n");
}

#[test]
fn a_folder_serves_as_a_server() {
    let program = stripped();
    program.sh("mkdir -p 'my store/buildid/abcdef'; cp names 'my store/buildid/abcdef/debuginfo'");
    assert_fetched(&program, "file://~/absent file://~/my%20store/", &[]);
}

#[test]
fn a_miss_is_remembered_as_long_as_the_cache_says() {
    let program = stripped();
    let server = Server::answering(&[missing(), missing(), found(&program)]);
    let requests_of_two_tries = || {
        for _ in 0..2 {
            assert!(program.frames_with(&search(&program, &server.url(), &[])).is_empty());
        }
        server.requests().len()
    };
    assert_eq!(requests_of_two_tries(), 1);
    program.sh(&format!("touch -d '11 minutes ago' {CACHED}"));
    assert_eq!(requests_of_two_tries(), 1);
    program.sh("echo 0 > home/.cache/debuginfod_client/cache_miss_s");
    assert_fetched(&program, &server.url(), &[]);
}

#[test]
fn the_cache_is_where_gdb_has_it() {
    let program = stripped();
    let server = Server::answering(&[found(&program)]);
    let cached_in = |folder: &str, variables: &[(&str, &str)]| {
        program.frames_with(&search(&program, &server.url(), variables));
        assert!(program.path(folder).join("abcdef/debuginfo").exists(), "{folder}");
    };
    cached_in("xdg/debuginfod_client", &[("XDG_CACHE_HOME", "~/xdg"), ("DEBUGINFOD_CACHE_PATH", "")]);
    program.sh("mkdir home/.debuginfod_client_cache");
    cached_in("home/.debuginfod_client_cache", &[("XDG_CACHE_HOME", "~/xdg")]);
    cached_in("own", &[("DEBUGINFOD_CACHE_PATH", "~/own")]);
}

#[test]
fn files_that_go_unused_are_pruned_once_a_day() {
    let program = stripped();
    program.sh("mkdir -p cache/01 cache/02 cache/03 cache/abcdef cache/mine; cp names cache/abcdef/debuginfo; cd cache
        touch -d '8 days ago' 01/debuginfo 02/notes mine/debuginfo abcdef/debuginfo; touch 03/debuginfo");
    let left = || {
        let search = search(&program, "file://~/absent", &[("DEBUGINFOD_CACHE_PATH", "~/cache")]);
        assert_eq!(program.frames_with(&search), INLINED_FRAMES);
        program.sh("cd cache; echo */*")
    };
    let kept = "02/notes 03/debuginfo abcdef/debuginfo mine/debuginfo\n";
    assert_eq!(left(), format!("01/debuginfo {kept}"));
    program.sh("touch -d '2 days ago' cache/cache_clean_interval_s");
    assert_eq!(left(), kept);
}

#[test]
fn a_silent_or_trickling_server_costs_one_timeout() {
    let program = stripped();
    let silent = Server::start(|client| Box::new(client), |client| drop(read_head(client)));
    for server in [silent, trickling(&program)] {
        let search = assert_fails(&program, &server.url(), &[("DEBUGINFOD_TIMEOUT", "1")], "timed out");
        assert!(program.frames_with(&search).is_empty());
        assert!(server.requests().len() <= 1);
    }
}

/// Never finishes its answer.
fn trickling(program: &Program) -> Server {
    let whole = found(program);
    Server::start(
        |client| Box::new(client),
        move |client| {
            for piece in std::iter::once(&whole[..100]).chain(whole[100..].chunks(1)) {
                if client.write_all(piece).is_err() {
                    return;
                }
                std::thread::sleep(Duration::from_millis(50));
            }
        },
    )
}

#[test]
fn a_download_ends_at_the_longest_time() {
    let program = stripped();
    let limits = [("DEBUGINFOD_TIMEOUT", "0"), ("DEBUGINFOD_MAXTIME", "1")];
    assert_fails(&program, &trickling(&program).url(), &limits, "DEBUGINFOD_MAXTIME");
}

#[test]
fn a_file_over_the_largest_size_is_left() {
    let program = stripped();
    let unsized_answer = [b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n".to_vec(), names(&program)].concat();
    for refusal in [answer("406 Not Acceptable", b""), found(&program), unsized_answer] {
        let server = Server::answering(&[refusal]);
        assert_fails(&program, &server.url(), &[("DEBUGINFOD_MAXSIZE", "1000")], "DEBUGINFOD_MAXSIZE");
        assert!(server.requests()[0].contains("x-debuginfod-maxsize: 1000\n"));
    }
    let server = Server::answering(&[found(&program)]);
    for size in [0, names(&program).len()] {
        assert_fetched(&program, &server.url(), &[("DEBUGINFOD_MAXSIZE", &size.to_string())]);
    }
}

#[test]
fn a_failed_request_is_tried_again() {
    let program = stripped();
    let flaky =
        || Server::answering(&[answer("503 Busy", b""), found(&program)[..500].to_vec(), found(&program)]);
    assert_fetched(&program, &flaky().url(), &[]);
    assert_fails(&program, &flaky().url(), &[("DEBUGINFOD_RETRY_LIMIT", "0")], "503");
}

#[test]
fn headers_are_sent_and_a_password_is_never_shown() {
    let program = stripped();
    let server = Server::answering(&[answer("403 Forbidden", b"")]);
    fs::write(program.path("headers"), "\u{feff}X-Token: a:b\r\n  \nno header\nX-Other: 2").unwrap();
    let url = format!("http://me:secret@{}", server.address);
    let search = assert_fails(&program, &url, &[("DEBUGINFOD_HEADERS_FILE", "~/headers")], "403");
    assert!(!search.failure().unwrap().contains("secret"));
    let [request] = &server.requests()[..] else { panic!("a refusal is not tried again") };
    for header in ["x-token: a:b\n", "x-other: 2\n", "authorization: basic bwu6c2vjcmv0\n"] {
        assert!(request.contains(header), "{request}");
    }
}

#[test]
fn redirects_are_followed_but_not_to_files() {
    let program = stripped();
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&names(&program)).unwrap();
    let mirror = Server::answering(&[answer("200 OK\r\nContent-Encoding: gzip", &packed.finish().unwrap())]);
    let to = |target: String| Server::answering(&[answer(&format!("302 Found\r\nLocation: {target}"), b"")]);
    assert_fetched(&program, &to(mirror.url()).url(), &[]);
    assert_fails(&program, &to(format!("file://{}", program.path("names").display())).url(), &[], "");
}

#[test]
fn the_proxy_for_the_scheme_is_used() {
    let program = stripped();
    let (server, file) = (Server::answering(&[found(&program)]), found(&program));
    let proxy = Server::start(
        |client| Box::new(client),
        move |client| {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            read_head(client);
            client.write_all(&file).unwrap();
        },
    );
    let via = format!("me:secret@{}", proxy.address);
    assert_fetched(&program, &server.url(), &[("http_proxy", &via)]);
    let request = proxy.requests().remove(0);
    assert!(request.contains(&server.address) && request.contains("basic bwu6c2vjcmv0"), "{request}");
    assert!(server.requests().is_empty());

    assert_fetched(&program, &server.url(), &[("https_proxy", &via)]);
    assert_fetched(&program, &server.url(), &[("all_proxy", &via), ("no_proxy", "other, 127.0.0.1")]);
    assert_eq!((proxy.requests().len(), server.requests().len()), (0, 2));
}

const NEW_CERTIFICATE: &str = "openssl req -x509 -nodes -subj /CN=test -addext basicConstraints=CA:FALSE";
const ELLIPTIC: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

#[test]
#[ignore = "needs openssl"]
#[allow(deprecated, reason = "the builder takes the one provider that there is")]
fn https_needs_a_trusted_certificate() {
    let program = stripped();
    for name in ["server", "other"] {
        let files = format!("-keyout {name}.key -out {name}.pem");
        program.sh(&format!("{NEW_CERTIFICATE} {ELLIPTIC} -addext subjectAltName=IP:127.0.0.1 {files}"));
    }
    let chain = vec![CertificateDer::from_pem_file(program.path("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(program.path("server.key")).unwrap();
    let config =
        Arc::new(rustls::ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key).unwrap());
    let file = found(&program);
    let server = Server::start(
        move |client| {
            Box::new(rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), client))
        },
        move |client| drop(client.write_all(&file)),
    );
    let url = format!("https://{}", server.address);
    assert_fails(&program, &url, &[], "certificate");
    assert_fails(&program, &url, &[("CURL_CA_BUNDLE", "~/other.pem")], "certificate");
    assert_fetched(&program, &url, &[("CURL_CA_BUNDLE", "~/server.pem")]);
}

#[test]
fn ima_tags_rule_the_servers_after_them() {
    let program = stripped();
    let url = Server::answering(&[found(&program)]).url();
    assert!(Debuginfod::from_variables(|_| Some("ima:enforcing ima:ignore".into())).is_none());
    assert_fails(&program, &format!("ima:enforcing {url} ima:ignore"), &[], "no signature");
    assert_fails(&program, &format!("ima:enforcing ima:unknown {url} ima:ignore {url}"), &[], "no signature");
    assert_fetched(&program, &format!("ima:enforcing ima:ignore {url}"), &[]);
    assert_fetched(&program, &format!("{url} ima:enforcing"), &[]);
}

#[test]
#[ignore = "needs openssl"]
fn under_enforcing_only_a_signed_file_is_taken() {
    for (key, form) in [(ELLIPTIC, "der"), ("-newkey rsa:2048", "pem")] {
        let program = stripped();
        let signature = program.sh(&format!(
            "mkdir keys; {NEW_CERTIFICATE} {key} -addext subjectKeyIdentifier=0a0b11223344 \\
                -keyout key -outform {form} -out keys/ima.{form}
            openssl dgst -sha256 -sign key names | od -An -v -tx1 | tr -d ' \\n'"
        ));
        let head = format!(
            "200 OK\r\nX-DEBUGINFOD-IMASIGNATURE: 03020411223344{:04x}{signature}",
            signature.len() / 2
        );
        let serving =
            |file: &[u8]| format!("ima:enforcing {}", Server::answering(&[answer(&head, file)]).url());
        let keys = [("DEBUGINFOD_IMA_CERT_PATH", "~/absent:~/keys")];
        assert_fails(&program, &serving(&names(&program)), &[], "no certificate");
        assert_fails(&program, &serving(&[names(&program), vec![0]].concat()), &keys, "signature is wrong");
        assert_fetched(&program, &serving(&names(&program)), &keys);
    }
}
