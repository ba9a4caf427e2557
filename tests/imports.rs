//! No file of the library imports one that, through any others, imports it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use syn::{Item, UseTree};

type Name = Vec<String>;

/// For each file, by its module's path: what each name that it imports stands for, and whether it
/// only passes that on.
#[derive(Default)]
struct Modules(BTreeMap<Name, Vec<(String, Name, bool)>>);

impl Modules {
    fn read(&mut self, file: &Path, module: Name) {
        let items = syn::parse_file(&std::fs::read_to_string(file).unwrap()).unwrap().items;
        let mut imports = Vec::new();
        for item in items {
            match item {
                Item::Use(item) => {
                    let passes_on = !matches!(item.vis, syn::Visibility::Inherited);
                    leaves(&item.tree, Vec::new(), &mut |path| {
                        imports.extend(
                            absolute(&module, &path)
                                .map(|full| (path.last().unwrap().clone(), full, passes_on)),
                        );
                    });
                }
                Item::Mod(item)
                    if item.content.is_none() && item.ident != "sim" && item.ident != "latch_check" =>
                {
                    let inner = [module.clone(), vec![item.ident.to_string()]].concat();
                    let base = Path::new("src").join(inner.join("/"));
                    let file = base.with_extension("rs");
                    self.read(&if file.exists() { file } else { base.join("mod.rs") }, inner);
                }
                _ => {}
            }
        }
        self.0.insert(module, imports);
    }

    /// The file that defines what `path` names.
    fn home(&self, path: &[String]) -> Name {
        let length = (0..=path.len()).rev().find(|&length| self.0.contains_key(&path[..length])).unwrap();
        let passed_on = self.0[&path[..length]].iter().find(|(name, ..)| Some(name) == path.get(length));
        passed_on.map_or_else(|| path[..length].to_vec(), |(_, target, _)| self.home(target))
    }

    fn imports(&self, module: &Name) -> BTreeSet<Name> {
        let used = self.0[module].iter().filter(|(.., passes_on)| !passes_on);
        used.map(|(_, path, _)| self.home(path)).filter(|home| home != module).collect()
    }
}

fn leaves(tree: &UseTree, prefix: Name, found: &mut dyn FnMut(Name)) {
    let with = |ident: &syn::Ident| [prefix.clone(), vec![ident.to_string()]].concat();
    match tree {
        UseTree::Path(path) => leaves(&path.tree, with(&path.ident), found),
        UseTree::Name(name) => found(with(&name.ident)),
        UseTree::Rename(rename) => found(with(&rename.ident)),
        UseTree::Group(group) => group.items.iter().for_each(|tree| leaves(tree, prefix.clone(), found)),
        UseTree::Glob(_) => found(prefix),
    }
}

/// None for another crate's.
fn absolute(module: &[String], path: &[String]) -> Option<Name> {
    let base = match path[0].as_str() {
        "crate" => &[],
        "self" => module,
        "super" => &module[..module.len() - 1],
        _ => return None,
    };
    Some([base, &path[1..]].concat())
}

#[test]
fn imports_run_one_way() {
    let mut modules = Modules::default();
    modules.read(Path::new("src/lib.rs"), Vec::new());
    let mut left: BTreeMap<_, _> =
        modules.0.keys().map(|module| (module.clone(), modules.imports(module))).collect();
    let reaches = |from: &str, to: &dyn Fn(&str) -> bool| {
        left.iter().any(|(module, imports)| {
            module.first().is_some_and(|top| top == from) && imports.iter().any(|name| to(&name[0]))
        })
    };
    assert!(reaches("elector", &|top| top == "election"));
    assert!(!reaches("client", &|top| top == "election") && !reaches("time", &|top| top != "time"));

    // What imports nothing that is left, or is imported by nothing that is left, is in no circle.
    while let Some(outer) = left.keys().find(|&module| {
        left[module].iter().all(|name| !left.contains_key(name))
            || left.values().all(|imports| !imports.contains(module))
    }) {
        left.remove(&outer.clone());
    }
    assert_eq!(left.keys().map(|module| module.join("::")).collect::<Vec<_>>(), [""; 0]);
}
