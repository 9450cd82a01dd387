//! Runs the program as a container runtime would.

#![allow(clippy::unwrap_used)]

use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

const PROGRAM: &str = env!("CARGO_BIN_EXE_cadastre-cni");
const CAPABILITY: &str = "io.kubernetes.cri.pod-annotations";

/// Returns whether the call succeeded, and what it printed. The delegate `cat` answers with its configuration.
fn call_without(unset: &str, command: &str, input: &str) -> (bool, Value) {
    let plugins = tempfile::tempdir().unwrap();
    symlink("/bin/cat", plugins.path().join("cat")).unwrap();
    symlink("/usr/bin/false", plugins.path().join("false")).unwrap();
    symlink(PROGRAM, plugins.path().join("cadastre-cni")).unwrap();
    let mut child = Command::new(PROGRAM)
        .envs([("CNI_COMMAND", command), ("CNI_CONTAINERID", "c1"), ("CNI_NETNS", "/none"), ("CNI_IFNAME", "eth0")])
        .env("CNI_PATH", format!("/nonexistent:{}", plugins.path().display()))
        .env_remove(unset)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    // The program stops reading at its size limit.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    let printed = if output.stdout.is_empty() { Value::Null } else { serde_json::from_slice(&output.stdout).unwrap() };
    (output.status.success(), printed)
}

fn call(command: &str, config: &Value) -> (bool, Value) {
    call_without("NOTHING", command, &config.to_string())
}

#[track_caller]
fn assert_error((succeeded, result): (bool, Value), code: u32, cause: &str) {
    assert!(!succeeded, "{result}");
    assert_eq!(result["code"], code, "{result}");
    assert!(result["msg"].as_str().unwrap().contains(cause), "{result}");
    assert!(result["cniVersion"].is_string(), "{result}");
}

fn ordinary_pod() -> Value {
    json!({
        "cniVersion": "1.1.0",
        "name": "pods",
        "type": "macvlan",
        "ipam": {"type": "cadastre-cni", "delegate": {"type": "cat", "subnet": "10.244.1.0/24"}},
        "runtimeConfig": {CAPABILITY: {"kubernetes.io/config.source": "api"}},
    })
}

fn floating_pod(addresses: &Value) -> Value {
    let mut config = ordinary_pod();
    config["runtimeConfig"][CAPABILITY]["ipam.cadastre.dev/addresses"] = addresses.to_string().into();
    config
}

fn with(mut config: Value, path: &[&str], value: Value) -> Value {
    *path.iter().fold(&mut config, |place, key| &mut place[key]) = value;
    config
}

#[test]
fn a_floating_pod_gets_its_addresses_and_one_default_route_a_family() {
    let config = floating_pod(&json!([
        {"address": "10.9.0.10/24", "gateway": "10.9.0.1", "vlan": 3},
        {"address": "10.9.1.10/24", "gateway": "10.9.1.1"},
        {"address": "fd00:9::a/64", "gateway": "fe80::1"},
    ]));
    let expected = json!({
        "cniVersion": "1.1.0",
        "ips": [
            {"address": "10.9.0.10/24", "gateway": "10.9.0.1"},
            {"address": "10.9.1.10/24", "gateway": "10.9.1.1"},
            {"address": "fd00:9::a/64", "gateway": "fe80::1"},
        ],
        "routes": [{"dst": "0.0.0.0/0", "gw": "10.9.0.1"}, {"dst": "::/0", "gw": "fe80::1"}],
        "dns": {},
    });
    assert_eq!(call("ADD", &config), (true, expected));
}

#[test]
fn an_old_runtime_gets_the_old_result_form_with_the_configured_routes_of_its_family() {
    let mut config = floating_pod(&json!([{"address": "10.9.0.10/24", "gateway": null}]));
    config["cniVersion"] = json!("0.3.1");
    config["ipam"]["routes"] = json!([{"dst": "10.96.0.0/16", "gw": "10.9.0.2"}, {"dst": "::/0"}]);
    config["ipam"]["dns"] = json!({"nameservers": ["10.9.0.53"]});
    let expected = json!({
        "cniVersion": "0.3.1",
        "ips": [{"version": "4", "address": "10.9.0.10/24"}],
        "routes": [{"dst": "10.96.0.0/16", "gw": "10.9.0.2"}],
        "dns": {"nameservers": ["10.9.0.53"]},
    });
    assert_eq!(call("ADD", &config), (true, expected));
}

#[test]
fn the_delegate_gets_every_command_for_an_ordinary_pod_as_if_it_were_the_ipam_plugin() {
    let config = with(ordinary_pod(), &["runtimeConfig", CAPABILITY, "large"], "x".repeat(250_000).into());
    let expected = with(config.clone(), &["ipam"], config["ipam"]["delegate"].clone());
    for command in ["ADD", "DEL", "CHECK", "GC", "STATUS"] {
        assert!(call(command, &config) == (true, expected.clone()), "{command}");
    }
}

#[test]
fn a_delegate_that_fails_or_is_missing_is_reported() {
    let delegating_to = |name: &str| with(ordinary_pod(), &["ipam", "delegate"], json!({"type": name}));
    assert_error(call("ADD", &delegating_to("cadastre-cni")), 101, "no floating IP");
    assert_error(call("ADD", &delegating_to("false")), 5, "exit status: 1");
    assert_error(call("ADD", &delegating_to("absent")), 7, r#""absent" is not in any folder"#);
    assert_error(call("STATUS", &delegating_to("absent")), 50, "absent");
    assert_error(call("ADD", &delegating_to("../cat")), 7, "must be a plugin's name");
}

#[test]
fn without_a_delegate_there_is_nothing_to_clean_up() {
    let config = json!({"cniVersion": "1.1.0", "name": "pods", "ipam": {"type": "cadastre-cni"}});
    for command in ["DEL", "GC", "STATUS"] {
        assert_eq!(call_without("CNI_NETNS", command, &config.to_string()), (true, Value::Null));
    }
}

#[test]
fn check_compares_the_interface_with_the_assignment() {
    let config = floating_pod(&json!([{"address": "10.9.0.10/24"}]));
    let given = |address: &str| with(config.clone(), &["prevResult"], json!({"ips": [{"address": address}]}));
    assert_eq!(call("CHECK", &given("10.9.0.10/24")), (true, Value::Null));
    assert_error(call("CHECK", &given("10.9.0.11/24")), 102, "10.9.0.10/24");
    assert_error(call("CHECK", &config), 7, "prevResult");
}

#[test]
fn versions_are_listed_and_enforced() {
    let versions = json!({"cniVersion": "1.0.0", "supportedVersions": ["0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]});
    assert_eq!(call("VERSION", &json!({"cniVersion": "1.0.0"})), (true, versions));
    let at = |version: &str| with(ordinary_pod(), &["cniVersion"], version.into());
    assert_error(call("ADD", &at("0.2.0")), 1, "0.2.0");
    assert_error(call("CHECK", &at("0.3.1")), 1, "0.4.0 or later");
    assert_error(call("GC", &at("1.0.0")), 1, "1.1.0 or later");
}

#[test]
fn bad_input_gets_an_error_that_names_the_cause() {
    assert_error(call("UP", &ordinary_pod()), 4, "CNI_COMMAND");
    assert_error(call_without("CNI_IFNAME", "ADD", &ordinary_pod().to_string()), 4, "CNI_IFNAME");
    assert_error(call_without("NOTHING", "ADD", "{"), 6, "not a JSON object");
    assert_error(call_without("NOTHING", "ADD", &" ".repeat(9 << 20)), 7, "larger than 8 MiB");
    assert_error(call("ADD", &with(ordinary_pod(), &["runtimeConfig"], json!({}))), 7, CAPABILITY);
    assert_error(call("ADD", &with(ordinary_pod(), &["ipam", "route"], json!([]))), 7, "unknown field `route`");
    for (addresses, cause) in [
        (json!([]), "no address"),
        (json!([{"address": "10.9.0.10"}]), "prefix length"),
        (json!([{"address": "010.9.0.10/24"}]), "010.9.0.10/24"),
        (json!([{"address": "10.9.0.10/24", "gateway": "fd00::1"}]), "family"),
        (json!([{"address": "10.9.0.10/24"}, {"address": "10.9.0.10/25"}]), "twice"),
        (json!([{"address": "10.9.0.10/24", "shared": "yes"}]), "expected a boolean"),
    ] {
        assert_error(call("ADD", &floating_pod(&addresses)), 100, cause);
    }
}

#[test]
fn the_error_for_missing_annotations_says_what_to_do_behind_multus() {
    let config = with(ordinary_pod(), &["runtimeConfig"], json!({"ips": ["10.9.0.10/24"]}));
    assert_error(call("ADD", &config), 7, "`delivery: Multus`");
}

/// The network namespace of these calls does not exist, so a call that succeeds has not probed.
#[test]
fn only_the_add_of_an_address_that_is_not_shared_is_probed() {
    let probing = |config: Value, probe: Value| with(config, &["ipam", "probe"], probe);
    let (own, shared) = (json!({"address": "10.9.0.10/24"}), json!({"address": "fd00:9::a/64", "shared": true}));
    let both = floating_pod(&json!([own, shared]));
    for on in [json!(true), json!({}), json!({"waitMs": 10, "linkWaitMs": 30_000})] {
        assert_error(call("ADD", &probing(both.clone(), on)), 104, "enter the network namespace /none");
    }
    for off in [json!(false), Value::Null] {
        assert!(call("ADD", &probing(both.clone(), off)).0);
    }

    let (succeeded, result) = call("ADD", &probing(floating_pod(&json!([shared])), json!(true)));
    assert_eq!((succeeded, &result["ips"]), (true, &json!([{"address": "fd00:9::a/64"}])));
    assert!(call("ADD", &probing(ordinary_pod(), json!(true))).0);
    let started = with(probing(both.clone(), json!(true)), &["prevResult"], json!({"ips": [own, shared]}));
    assert!(call("CHECK", &started).0 && call("DEL", &started).0);
}

#[test]
fn a_probe_that_is_set_up_wrongly_is_refused_but_keeps_no_pod_from_being_removed() {
    let pod = floating_pod(&json!([{"address": "10.9.0.10/24"}]));
    for (probe, cause) in [
        (json!("yes"), "ipam.probe: it must be true, false or an object"),
        (json!([500]), "ipam.probe: it must be true, false or an object"),
        (json!({"wait": 500}), r#"ipam.probe: "wait" is unknown; use waitMs or linkWaitMs"#),
        (json!({"waitMs": 0}), "ipam.probe: waitMs must be a whole number from 10 to 30000, not 0"),
        (json!({"waitMs": "1s"}), "ipam.probe: waitMs must be"),
        (json!({"linkWaitMs": 30_001}), "ipam.probe: linkWaitMs must be"),
    ] {
        let config = with(pod.clone(), &["ipam", "probe"], probe);
        assert_error(call("ADD", &config), 7, cause);
        assert!(call("DEL", &config).0);
    }
    let pod = with(pod, &["ipam", "probe"], json!(true));
    for plugin in ["ptp", "ipvlan"] {
        assert_error(call("ADD", &with(pod.clone(), &["type"], plugin.into())), 7, &format!("behind {plugin}"));
    }
    let many: Value = (1..=65).map(|host| json!({"address": format!("10.9.0.{host}/24")})).collect();
    assert_error(call("ADD", &with(floating_pod(&many), &["ipam", "probe"], json!(true))), 100, "more than 64");
}

#[test]
fn install_replaces_the_plugin_even_while_it_runs() {
    let install = |program: &Path, dir: &Path| Command::new(program).arg("install").arg(dir).output().unwrap();
    let dir = tempfile::tempdir().unwrap();
    let installed = dir.path().join("cadastre-cni");
    std::fs::write(&installed, "an older version").unwrap();
    assert!(install(PROGRAM.as_ref(), dir.path()).status.success());
    assert!(install(&installed, dir.path()).status.success());
    assert!(std::fs::read(&installed).unwrap() == std::fs::read(PROGRAM).unwrap());
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);

    let refused = install(PROGRAM.as_ref(), &dir.path().join("absent"));
    assert_eq!(refused.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("absent: No such file"));
}
