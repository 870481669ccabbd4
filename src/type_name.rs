//! Short type names, for the default names of controllers and stores and for simulation reports.

/// The name of `T` without module paths, such as `PartialObjectMeta<Pod>`.
pub(crate) fn short_type_name<T>() -> String {
    let is_separator = |char: char| "<>()[],;&* ".contains(char);
    let paths = std::any::type_name::<T>().split_inclusive(is_separator);
    paths.filter_map(|path| path.rsplit("::").next()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_path_is_removed_and_everything_else_is_kept() {
        assert_eq!(short_type_name::<String>(), "String");
        assert_eq!(short_type_name::<Vec<Option<String>>>(), "Vec<Option<String>>");
        assert_eq!(short_type_name::<(String, &[String; 2])>(), "(String, &[String; 2])");
        assert_eq!(short_type_name::<fn(String)>(), "fn(String)");
    }
}
