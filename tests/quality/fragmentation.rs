//! The reference placement: fragmentation gradient descent, sharing no code with fairlog.
//!
//! The method is that of Weng et al., "Beware of Fragmentation", USENIX ATC 2023. CPU and GPU
//! amounts are in thousandths.

use std::{cmp::Reverse, collections::BTreeMap};

pub const WHOLE_GPU: i64 = 1_000;
/// The fraction of pods that the typical shapes must cover.
const SHAPE_COVERAGE: f64 = 0.95;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub cpu: i64,
    pub gpu_count: usize,
    /// What it takes of each of its GPUs.
    pub gpu_share: i64,
    /// Empty permits every model.
    pub models: &'static [&'static str],
}

#[derive(Clone)]
pub struct Node {
    pub free_cpu: i64,
    pub free_gpus: Vec<i64>,
    pub model: &'static str,
}

impl Node {
    fn can_host(&self, shape: &Shape) -> bool {
        let usable_count = self.free_gpus.iter().filter(|free| **free >= shape.gpu_share).count();
        self.free_cpu >= shape.cpu
            && usable_count >= shape.gpu_count
            && (shape.models.is_empty() || shape.models.contains(&self.model))
    }

    /// Returns the free GPUs that a pod drawn from `typical_shapes` is expected to be unable to use.
    fn measure_fragmentation(&self, typical_shapes: &[(Shape, f64)]) -> f64 {
        let weighted_amounts = typical_shapes.iter().map(|(shape, weight)| {
            let is_node_unusable = shape.gpu_count == 0 || !self.can_host(shape);
            let unusable =
                self.free_gpus.iter().filter(|free| is_node_unusable || **free < shape.gpu_share);
            weight * unusable.sum::<i64>() as f64
        });
        weighted_amounts.sum::<f64>() / WHOLE_GPU as f64
    }

    /// Returns the node after each distinct way to place `pod` on it.
    fn list_placements(&self, pod: &Shape) -> Vec<Self> {
        if !self.can_host(pod) {
            return Vec::new();
        }
        let mut devices: Vec<usize> =
            (0..self.free_gpus.len()).filter(|it| self.free_gpus[*it] >= pod.gpu_share).collect();
        let choices: Vec<&[usize]> = if pod.gpu_count == 1 {
            devices.dedup_by_key(|device| self.free_gpus[*device]);
            devices.chunks(1).collect()
        } else {
            vec![&devices[..pod.gpu_count]]
        };
        let placements = choices.into_iter().map(|devices| {
            let mut node = Self { free_cpu: self.free_cpu - pod.cpu, ..self.clone() };
            for device in devices {
                node.free_gpus[*device] -= pod.gpu_share;
            }
            node
        });
        placements.collect()
    }
}

/// Returns the most frequent shapes among `pods`, with weights that sum to 1.
fn find_typical_shapes(pods: &[Shape]) -> Vec<(Shape, f64)> {
    let mut counts: BTreeMap<Shape, usize> = BTreeMap::new();
    for pod in pods {
        *counts.entry(*pod).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    let mut covered_count = 0;
    counts.retain(|(_, count)| {
        let is_needed = (covered_count as f64) < SHAPE_COVERAGE * pods.len() as f64;
        if is_needed {
            covered_count += count;
        }
        is_needed
    });
    counts.into_iter().map(|(shape, count)| (shape, count as f64 / covered_count as f64)).collect()
}

/// Places `pods` in order, skipping those that fit nowhere, and returns the GPUs allocated.
pub fn fill_nodes(nodes: &[Node], pods: &[Shape]) -> f64 {
    let (typical_shapes, mut nodes) = (find_typical_shapes(pods), nodes.to_vec());
    let mut allocated = 0;
    for pod in pods {
        let mut best: Option<(i64, usize, Node)> = None;
        for (index, node) in nodes.iter().enumerate().filter(|(_, node)| node.can_host(pod)) {
            let before = node.measure_fragmentation(&typical_shapes);
            for placed in node.list_placements(pod) {
                let decrease = before - placed.measure_fragmentation(&typical_shapes);
                // Quantizing turns small differences into ties, which go to the first node.
                let score = (100.0 / (1.0 + libm::exp(-decrease))) as i64;
                if best.as_ref().is_none_or(|(best_score, ..)| score > *best_score) {
                    best = Some((score, index, placed));
                }
            }
        }
        if let Some((_, index, placed)) = best {
            nodes[index] = placed;
            allocated += pod.gpu_count as i64 * pod.gpu_share;
        }
    }
    allocated as f64 / WHOLE_GPU as f64
}

#[test]
fn the_reference_leaves_remainders_that_typical_pods_can_use() {
    let make_pod = |gpu_share| Shape { cpu: 1_000, gpu_count: 1, gpu_share, models: &[] };
    let nodes = [Node { free_cpu: 8_000, free_gpus: vec![WHOLE_GPU; 2], model: "T4" }];
    // First fit and best fit put both 0.4 pods on one GPU, after which one 0.6 pod does not fit.
    assert_eq!(fill_nodes(&nodes, &[400, 400, 600, 600].map(make_pod)), 2.0);
}
