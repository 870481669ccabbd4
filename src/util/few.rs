//! A list that needs no allocation for its first items.

/// A list that is filled and then emptied, and that usually holds no more than `N` items. Unlike a
/// `SmallVec`, it costs almost nothing while it is empty, which matters on the path of each write.
pub(crate) struct Few<X, const N: usize = 1> {
    first: [Option<X>; N],
    rest: Vec<X>,
}

impl<X, const N: usize> Few<X, N> {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { first: [const { None }; N], rest: Vec::new() }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.first.first().is_none_or(Option::is_none)
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, item: X) {
        match self.first.iter_mut().find(|slot| slot.is_none()) {
            Some(slot) => *slot = Some(item),
            None => self.rest.push(item),
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &X> {
        self.first.iter().flatten().chain(&self.rest)
    }

    /// Passes on each item in order, and leaves the list as it was when new.
    #[inline(always)]
    pub(crate) fn drain(&mut self, mut each: impl FnMut(X)) {
        #[inline(never)]
        fn drain_rest<X>(rest: &mut Vec<X>, each: &mut impl FnMut(X)) {
            std::mem::take(rest).into_iter().for_each(each);
        }

        for slot in &mut self.first {
            let Some(item) = slot.take() else { return };
            each(item);
        }
        if !self.rest.is_empty() {
            drain_rest(&mut self.rest, &mut each);
        }
    }
}

impl<X, const N: usize> Extend<X> for Few<X, N> {
    fn extend<I: IntoIterator<Item = X>>(&mut self, items: I) {
        items.into_iter().for_each(|item| self.push(item));
    }
}

impl<X, const N: usize> IntoIterator for Few<X, N> {
    type Item = X;
    type IntoIter = std::iter::Chain<
        std::iter::Flatten<std::array::IntoIter<Option<X>, N>>,
        std::vec::IntoIter<X>,
    >;

    fn into_iter(self) -> Self::IntoIter {
        self.first.into_iter().flatten().chain(self.rest)
    }
}
