//! The files in `schemas/` are what the types give. `TERRARIUM_BLESS=1` rewrites them.

use std::{env, fs, path::Path};

#[test]
fn the_schemas_are_current() {
    for (name, mut schema) in [
        ("receipt", terrarium_receipt::schema::receipt()),
        ("statement", terrarium_receipt::schema::statement()),
        ("task", terrarium_runner::task::schema()),
        ("policy", terrarium_policies::Policy::schema()),
    ] {
        schema.sort_all_objects();
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("schemas/{name}.schema.json"));
        let current = format!("{schema:#}\n");
        if env::var_os("TERRARIUM_BLESS").is_some_and(|value| value == "1") {
            fs::write(&path, &current).unwrap();
        }
        assert!(
            fs::read_to_string(&path).is_ok_and(|written| written == current),
            "{} is out of date: TERRARIUM_BLESS=1 cargo test --workspace --test e2e schemas",
            path.display()
        );
    }
}
