//! Lists that hold each item once, in the order in which it came.

/// Appends the items that the list does not hold yet.
pub fn add_new<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
