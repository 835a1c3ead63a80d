//! Slurm's spellings of host lists, arrays, memory and resources.

use std::collections::BTreeMap;

use itertools::Itertools;
use smol_str::format_smolstr;

use super::cell::{Unit, bare_number, scaled};
use crate::{
    Result,
    fault_injection::is_injected,
    import::text::not,
    model::{Name, check_name, limits},
};

/// Expands `a[01-03,07]-ib,b1` to the names that it stands for.
pub fn host_names(text: &str) -> Result<Vec<Name>> {
    let mut in_brackets = false;
    let patterns = text.split(|c| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        c == ',' && !in_brackets
    });
    let mut names = Vec::new();
    for pattern in patterns.map(str::trim).filter(|pattern| !pattern.is_empty()) {
        let more = expand(pattern, limits::HOSTS - names.len());
        names.extend(more.ok_or_else(|| not("a list of at most a million hosts", text))?);
    }
    Ok(names)
}

/// The tasks of an array that have not started share one row, with an id such as `7_[4-99%5]`.
pub fn array_tasks(id: &str) -> Result<Vec<Name>> {
    let pattern = id.split_once('%').map_or(id.to_owned(), |(ranges, _)| format!("{ranges}]"));
    let tasks = expand(&pattern, limits::UNITS_PER_DEMAND as usize);
    tasks.ok_or_else(|| not("a whole array id (export with --array)", id))
}

fn expand(pattern: &str, most: usize) -> Option<Vec<Name>> {
    let mut parts = pattern.split('[');
    let mut names = vec![Name::from(parts.next()?)];
    for part in parts {
        let (ranges, suffix) = part.split_once(']')?;
        let mut numbers = Vec::new();
        for range in ranges.split(',') {
            let (range, step) = range.split_once(':').unwrap_or((range, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (width, step) = (
                first.len(),
                step.parse()
                    .ok()
                    .filter(|step| *step > 0 || is_injected("zero-host-range-step"))?,
            );
            let range = (first.parse::<u32>().ok()?..=last.parse().ok()?).step_by(step);
            let count = numbers.len() + range.size_hint().0;
            let length = names[0].len() + width + suffix.len();
            if count == numbers.len() || count * names.len() > most || length > limits::NAME_BYTES {
                return None;
            }
            numbers.extend(range.map(|number| format_smolstr!("{number:0width$}{suffix}")));
        }
        let pairs = names.iter().cartesian_product(&numbers);
        names = pairs.map(|(stem, number)| format_smolstr!("{stem}{number}")).collect();
    }
    (names.len() <= most).then_some(names)
}

/// Reads `4`, the `2-4` of a job that has not started, and `1.50K`.
pub fn node_count(text: &str) -> Option<u32> {
    let count = with_suffix(text.split('-').next()?, Unit::Base).ok()?.round();
    (1.0..=limits::HOSTS as f64).contains(&count).then_some(count as u32)
}

/// A number with one of Slurm's suffixes, which are powers of 1024, or else in `unit`.
fn with_suffix(text: &str, unit: Unit) -> Result<f64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == ' ');
    let suffix =
        text[number.len()..].trim_start().trim_end_matches(['B', 'b']).trim_end_matches('i');
    let power = ["K", "M", "G", "T", "P"].iter().position(|each| each.eq_ignore_ascii_case(suffix));
    match (bare_number(number)?, power) {
        (Some(number), Some(power)) => Ok(number * (1_u64 << (10 * (power + 1))) as f64),
        (Some(number), None) if suffix.is_empty() => Ok(unit.apply(number)),
        _ => Err(not("an amount, such as 4000M", text)),
    }
}

/// All of a job's memory in bytes, from `4000M`, `4Gn` for each node or `500Mc` for each core.
pub fn memory(text: &str, cpu_millis: i64, nodes: u32) -> Result<i64> {
    // Some versions print the flag that means "for each core" as part of the mebibytes.
    const PER_CORE: f64 = (1_u64 << 51) as f64;
    let cores = cpu_millis as f64 / 1000.0;
    let each = with_suffix(text.trim_end_matches(['n', 'c', '?']), Unit::MEBIBYTES)?;
    let bytes = match text.as_bytes().last() {
        _ if each >= PER_CORE => (each - PER_CORE) * cores,
        Some(b'c') => each * cores,
        Some(b'n') => each * f64::from(nodes),
        _ => each,
    };
    scaled("memory", bytes, text)
}

/// The cores, memory and GPUs in a TRES list (`cpu=8,mem=62.50G,gres/gpu:a100=2`) or a GRES list
/// (`gpu:a100:4(S:0-1)`). Typed GPUs count as `gpu` too.
pub fn resources(text: &str) -> Result<Vec<(Name, i64)>> {
    let (mut amounts, mut types) = (Vec::new(), BTreeMap::<Name, i64>::new());
    let (mut all_gpus, mut summed_gpus) = (None, 0_i64);
    for item in text.split(',').map(str::trim) {
        let item = item.split('(').next().unwrap_or_default();
        let item = item.strip_prefix("gres/").or(item.strip_prefix("gres:")).unwrap_or(item);
        let counted = item.rsplit_once(':').filter(|(_, count)| count.parse::<u32>().is_ok());
        let (name, count) = item.split_once('=').or(counted).unwrap_or((item, "1"));
        let amount = |resource, unit| scaled(resource, with_suffix(count, unit)?, item);
        match name {
            "cpu" => amounts.push((Name::new_static("cpu"), amount("cpu", Unit::Base)?)),
            "mem" => amounts.push((Name::new_static("memory"), amount("memory", Unit::MEBIBYTES)?)),
            "gpu" if item.contains('=') => all_gpus = Some(amount("gpu", Unit::Base)?),
            _ if name == "gpu" || name.starts_with("gpu:") => {
                let gpus = amount("gpu", Unit::Base)?;
                summed_gpus = summed_gpus.saturating_add(gpus).min(limits::QUANTITY);
                if name != "gpu" {
                    check_name("resource", name)?;
                    let typed = types.entry(name.to_lowercase().into()).or_default();
                    *typed = (*typed + gpus).min(limits::QUANTITY);
                }
            }
            _ => {}
        }
    }
    amounts.push((Name::new_static("gpu"), all_gpus.unwrap_or(summed_gpus)));
    amounts.extend(types);
    amounts.retain(|(_, amount)| *amount > 0);
    Ok(amounts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Resources;

    #[test]
    fn ranges_keep_their_zeros_and_multiply() {
        let names = host_names("r[1-2]n[09-10],login,c[7,9]-ib").unwrap();
        assert_eq!(names.join(" "), "r1n09 r1n10 r2n09 r2n10 login c7-ib c9-ib");
        assert_eq!(array_tasks("7_[1,4-8:2%2]").unwrap().join(" "), "7_1 7_4 7_6 7_8");
        let long = format!("n[1-999999]{}", "x".repeat(100_000));
        for text in ["n[1-4000000000]", "a[1-9999]b[1-9999]", "n[3-1]", "n[1-", &long] {
            assert!(host_names(text).is_err(), "{text}");
        }
    }

    #[test]
    fn memory_is_the_whole_jobs_in_every_spelling() {
        for text in ["8G", "8192", "4Gn", "1024Mc", "8388608K", "8.00G", "2147484672Mn"] {
            assert_eq!(memory(text, 8_000, 2), Ok(8 << 30), "{text}");
        }
        assert_eq!(memory("0?", 8_000, 2), Ok(0));
    }

    #[test]
    fn typed_gpus_count_as_gpus_once() {
        for (text, shown) in [
            (
                "billing=9,cpu=8,gres/gpu:a100=2,gres/gpu=2,mem=1.50G",
                "cpu=8 gpu=2 gpu:a100=2 memory=1.5Gi",
            ),
            ("gres/gpu:v100=1,gres/gpumem=16G", "gpu=1 gpu:v100=1"),
            ("gpu:a100:2(S:0,1),gpu:1g.5gb:7,mps:200", "gpu=9 gpu:1g.5gb=7 gpu:a100=2"),
            ("gpu:4", "gpu=4"),
        ] {
            let read: Resources = resources(text).unwrap().into_iter().collect();
            assert_eq!(read.to_string(), shown);
        }
    }
}
