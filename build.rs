//! Links the binary at a fixed address. Otherwise each start first patches tens of thousands of
//! pointers, and a run starts it at least twice. `TERRARIUM_PIE=1` keeps it position-independent.

use std::env;

fn main() {
    println!("cargo::rerun-if-env-changed=TERRARIUM_PIE");
    let is_glibc = env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "gnu");
    let is_static = env::var("CARGO_CFG_TARGET_FEATURE").is_ok_and(|all| all.contains("crt-static"));
    if is_glibc && !is_static && env::var_os("TERRARIUM_PIE").is_none_or(|value| value != "1") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
