//! The core's imports run one way.

use std::path::Path;

/// Each may use those after it. Any other module is a plain value, and may use none of them.
const LAYERS: [&str; 4] = ["safe", "engine", "backend", "slots"];
/// They only export.
const FACADES: [&str; 2] = ["lib", "one_sided"];

fn check(path: &Path, forbidden: &[&str]) {
    if path.is_dir() {
        return path.read_dir().unwrap().for_each(|entry| check(&entry.unwrap().path(), forbidden));
    }
    let text = std::fs::read_to_string(path).unwrap();
    let code: String = text.lines().filter(|line| !line.trim().starts_with("//")).collect();
    for import in code
        .split(';')
        .filter(|statement| statement.contains("crate::") || statement.contains("super::super"))
    {
        let upward = forbidden.iter().find(|layer| import.contains(&format!("{layer}::")));
        assert!(
            upward.is_none() && !import.contains("crate::one_sided::") && !import.contains("crate::raw::")
                || forbidden.is_empty(),
            "{}: {import}",
            path.display()
        );
    }
}

#[test]
fn no_layer_uses_one_above_it() {
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("src").read_dir().unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap();
        if !FACADES.contains(&module) {
            check(&path, &LAYERS[..LAYERS.iter().position(|&layer| layer == module).unwrap_or(LAYERS.len())]);
        }
    }
}
