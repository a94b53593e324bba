//! The EC2 catalog and the workloads, from `HOLDFAST_FIXTURES`.

use serde::Deserialize;

use crate::harness::catalog::Machine;
use crate::harness::pools::fixture;

/// A number of identical pods.
#[derive(Clone, Copy, Deserialize)]
pub struct Shape {
    pub replicas: u32,
    pub cpu_milli: u32,
    pub memory_mib: u32,
    pub gpus: u32,
}

fn rows<T: for<'de> Deserialize<'de>>(file: &str) -> Vec<T> {
    let path = fixture(&format!("data/{file}")).expect("this scenario needs the fixtures");
    csv::Reader::from_path(path).unwrap().deserialize().map(Result::unwrap).collect()
}

/// `amd64`, generations above 2, and the categories `c m r`, with `g p` only for pods that ask for
/// GPUs. The KWOK provider has no labels for these, so the catalog is cut instead of the pool.
pub fn ec2(shapes: &[Shape]) -> Vec<Machine> {
    #[derive(Deserialize)]
    struct Kind {
        arch: String,
        category: String,
        generation: Option<u32>,
    }
    let file = "ec2-us-east-1.csv";
    let wanted = |it: &Kind| {
        let category = match &*it.category {
            "c" | "m" | "r" => true,
            "g" | "p" => shapes.iter().any(|shape| shape.gpus > 0),
            _ => false,
        };
        category && it.arch == "amd64" && it.generation > Some(2)
    };
    let pairs = rows::<Kind>(file).into_iter().zip(rows::<Machine>(file));
    pairs.filter(|(kind, _)| wanted(kind)).map(|(_, machine)| machine).collect()
}

/// One pod in every `stride` of a workload.
pub fn workload(file: &str, stride: u32) -> Vec<Shape> {
    let mut total = 0;
    let thin = |shape: Shape| {
        let before = total / stride;
        total += shape.replicas;
        Shape { replicas: total / stride - before, ..shape }
    };
    rows(file).into_iter().map(thin).filter(|shape| shape.replicas > 0).collect()
}
