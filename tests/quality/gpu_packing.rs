//! How much of a mixed GPU cluster `simulate --fill` allocates, beside the reference placement.
//!
//! The frequencies of nodes and pods resemble those of Alibaba's 2023 GPU trace.

use crate::{
    common::Pool,
    fragmentation::{Node, Shape, WHOLE_GPU, fill_nodes},
    random::Random,
    targets::Targets,
};

/// The fraction of the cluster's GPUs that the pods request.
const REQUESTED_FRACTION: f64 = 0.98;
/// About how far the reference's own fraction moves when only the order of the nodes changes.
const TIE_BREAK_TOLERANCE: f64 = 0.003;
/// Cores, GPU count and GPU model, with their frequencies.
const NODE_TYPES: [((i64, usize, &str), u32); 9] = [
    ((96, 8, "G2"), 36),
    ((104, 2, "T4"), 26),
    ((32, 0, ""), 10),
    ((96, 0, ""), 10),
    ((16, 2, "P100"), 7),
    ((128, 8, "G3"), 3),
    ((32, 4, "V100"), 3),
    ((64, 2, "P100"), 2),
    ((96, 8, "V100"), 3),
];
/// CPU, GPU count and share of each GPU, with their frequencies.
const POD_TYPES: [((i64, usize, i64), u32); 18] = [
    ((11_400, 1, 1_000), 250),
    ((3_200, 1, 1_000), 80),
    ((9_000, 1, 1_000), 50),
    ((16_000, 1, 1_000), 60),
    ((18_700, 1, 1_000), 40),
    ((3_200, 1, 810), 130),
    ((11_900, 1, 650), 40),
    ((11_900, 1, 470), 50),
    ((8_000, 1, 470), 60),
    ((4_000, 1, 320), 45),
    ((4_000, 1, 230), 25),
    ((4_000, 1, 160), 15),
    ((12_500, 0, 0), 70),
    ((32_000, 0, 0), 40),
    ((8_000, 0, 0), 25),
    ((16_200, 2, 1_000), 3),
    ((32_200, 4, 1_000), 2),
    ((88_000, 8, 1_000), 5),
];
/// The models that a constrained pod permits, with their frequencies.
const MODEL_SETS: [(&[&str], u32); 6] = [
    (&["T4"], 54),
    (&["G2"], 14),
    (&["P100"], 12),
    (&["V100"], 6),
    (&["P100", "V100"], 8),
    (&["G3"], 4),
];

fn generate_nodes(random: &mut Random, node_count: usize) -> Vec<Node> {
    let nodes = (0..node_count).map(|_| {
        let (core_count, gpu_count, model) = random.choose_weighted(&NODE_TYPES);
        Node { free_cpu: core_count * 1_000, free_gpus: vec![WHOLE_GPU; gpu_count], model }
    });
    nodes.collect()
}

fn generate_pods(random: &mut Random, gpu_total: usize, constrained_fraction: f64) -> Vec<Shape> {
    let (mut pods, mut requested) = (Vec::new(), 0);
    while (requested as f64) < REQUESTED_FRACTION * (gpu_total as i64 * WHOLE_GPU) as f64 {
        let (cpu, gpu_count, gpu_share) = random.choose_weighted(&POD_TYPES);
        let is_constrained = gpu_count == 1 && random.sample_bool(constrained_fraction);
        let models = if is_constrained { random.choose_weighted(&MODEL_SETS) } else { &[] };
        pods.push(Shape { cpu, gpu_count, gpu_share, models });
        requested += gpu_count as i64 * gpu_share;
    }
    pods
}

/// Returns the GPUs that fairlog allocates. Every node has 4 GiB a core and every pod takes 2 GiB
/// a core, so memory never decides whether a pod fits.
fn simulate_fill(nodes: &[Node], pods: &[Shape]) -> f64 {
    let mut node_table = "sn,cpu_milli,memory_mib,gpu,model\n".to_owned();
    for (index, Node { free_cpu: cpu, free_gpus, model }) in nodes.iter().enumerate() {
        node_table += &format!("node-{index:04},{cpu},{},{},{model}\n", 4 * cpu, free_gpus.len());
    }
    let mut pod_table =
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,creation_time\n".to_owned();
    for (index, Shape { cpu, gpu_count, gpu_share, models }) in pods.iter().enumerate() {
        let (memory, models) = (2 * cpu, models.join("|"));
        pod_table +=
            &format!("pod-{index},{cpu},{memory},{gpu_count},{gpu_share},{models},{index}\n");
    }
    let store = Pool::in_real_time();
    store.file("nodes.csv", node_table);
    store.file("pods.csv", pod_table);
    store.ok("simulate pods.csv --hosts nodes.csv --fill");
    store.one("select sum(resources ->> 'gpu') from grants").parse().unwrap()
}

#[test]
fn the_default_placement_allocates_as_much_as_fragmentation_gradient_descent() {
    let mut targets = Targets::default();
    for constrained_fraction in [0.0, 0.33] {
        let (mut allocated, mut reference_allocated, mut capacity) = (0.0, 0.0, 0.0);
        for (node_count, seed) in [(150, 1), (200, 2), (100, 3)] {
            let mut random = Random::from_seed(seed);
            let nodes = generate_nodes(&mut random, node_count);
            let gpu_total: usize = nodes.iter().map(|node| node.free_gpus.len()).sum();
            let pods = generate_pods(&mut random, gpu_total, constrained_fraction);
            allocated += simulate_fill(&nodes, &pods);
            reference_allocated += fill_nodes(&nodes, &pods);
            capacity += gpu_total as f64;
        }
        let case = format!("3 clusters, {constrained_fraction} of pods limited to some models");
        let minimum = reference_allocated / capacity - TIE_BREAK_TOLERANCE;
        targets.check(&case, "fraction of GPUs allocated", allocated / capacity, minimum..);
    }
    targets.assert_all_met();
}
