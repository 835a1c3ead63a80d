//! A union-find structure over the indexes `0..member_count`.

pub struct DisjointSets(Vec<usize>);

impl DisjointSets {
    pub fn new(member_count: usize) -> Self {
        Self((0..member_count).collect())
    }

    /// Returns the smallest member of the set that contains `member`.
    pub fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    pub fn union(&mut self, left: usize, right: usize) {
        let (left, right) = (self.find(left), self.find(right));
        self.0[left.max(right)] = left.min(right);
    }
}
