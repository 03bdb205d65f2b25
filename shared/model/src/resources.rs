use std::collections::BTreeMap;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
pub const PODS: &str = "pods";
/// What EKS makes each Windows pod ask for.
pub const PRIVATE_IPV4_ADDRESS: &str = "vpc.amazonaws.com/PrivateIPv4Address";
pub const GPU_RESOURCES: [&str; 2] = ["nvidia.com/gpu", "amd.com/gpu"];

pub const MIB: i64 = 1 << 20;
pub const GIB: i64 = 1 << 30;

/// Amounts as the scheduler counts them: CPU in thousandths, everything else in whole units.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Resources {
    pub milli_cpu: i64,
    pub memory: i64,
    pub ephemeral_storage: i64,
    pub pods: i64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub extended: BTreeMap<String, i64>,
}

impl Resources {
    /// The least that any of them has of each resource.
    pub fn least<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = all.into_iter();
        let mut least = all.next().cloned().unwrap_or_default();
        all.for_each(|other| least.lower_to(other));
        least
    }

    pub fn get(&self, name: &str) -> i64 {
        match name {
            CPU => self.milli_cpu,
            MEMORY => self.memory,
            EPHEMERAL_STORAGE => self.ephemeral_storage,
            PODS => self.pods,
            _ => self.extended.get(name).copied().unwrap_or(0),
        }
    }

    pub fn set(&mut self, name: &str, amount: i64) {
        match name {
            CPU => self.milli_cpu = amount,
            MEMORY => self.memory = amount,
            EPHEMERAL_STORAGE => self.ephemeral_storage = amount,
            PODS => self.pods = amount,
            _ if amount == 0 => drop(self.extended.remove(name)),
            _ => drop(self.extended.insert(name.to_owned(), amount)),
        }
    }

    /// Every resource of which there is some.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        [(CPU, self.milli_cpu), (MEMORY, self.memory), (EPHEMERAL_STORAGE, self.ephemeral_storage), (PODS, self.pods)]
            .into_iter()
            .chain(self.extended.iter().map(|(name, amount)| (name.as_str(), *amount)))
            .filter(|(_, amount)| *amount > 0)
    }

    /// The first resource of which `room` has too little. What is not asked for is never short.
    pub fn short_in(&self, room: &Self) -> Option<&str> {
        self.iter().find(|(name, amount)| *amount > room.get(name)).map(|(name, _)| name)
    }

    /// As `short_in(room).is_none()`, and quick, since it is asked of every node for every kind of pod.
    pub fn fits_in(&self, room: &Self) -> bool {
        let fits = |amount: i64, free: i64| amount <= free.max(0);
        fits(self.milli_cpu, room.milli_cpu)
            && fits(self.memory, room.memory)
            && fits(self.pods, room.pods)
            && fits(self.ephemeral_storage, room.ephemeral_storage)
            && self.extended.iter().all(|(name, amount)| fits(*amount, room.get(name)))
    }

    /// How many times over this fits in `room`.
    pub fn times_in(&self, room: &Self) -> i64 {
        let times = |amount: i64, free: i64| if amount > 0 { free.max(0) / amount } else { i64::MAX };
        let common = times(self.milli_cpu, room.milli_cpu)
            .min(times(self.memory, room.memory))
            .min(times(self.pods, room.pods))
            .min(times(self.ephemeral_storage, room.ephemeral_storage));
        self.extended.iter().map(|(name, amount)| times(*amount, room.get(name))).fold(common, i64::min)
    }

    pub fn times(&self, count: i64) -> Self {
        let mut product = self.clone();
        product.combine(self, |amount, _| amount.saturating_mul(count));
        product
    }

    pub fn raise_to(&mut self, other: &Self) {
        self.combine(other, i64::max);
    }

    pub fn lower_to(&mut self, other: &Self) {
        self.extended.retain(|name, amount| *amount < 0 || other.extended.contains_key(name));
        self.combine(other, i64::min);
    }

    fn combine(&mut self, other: &Self, merge: impl Fn(i64, i64) -> i64) {
        self.milli_cpu = merge(self.milli_cpu, other.milli_cpu);
        self.memory = merge(self.memory, other.memory);
        self.ephemeral_storage = merge(self.ephemeral_storage, other.ephemeral_storage);
        self.pods = merge(self.pods, other.pods);
        for (name, amount) in &other.extended {
            self.set(name, merge(self.get(name), *amount));
        }
    }
}

impl AddAssign<&Self> for Resources {
    fn add_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_add);
    }
}

impl SubAssign<&Self> for Resources {
    fn sub_assign(&mut self, other: &Self) {
        self.combine(other, i64::saturating_sub);
    }
}

/// An amount as a person would write it: `3.77`, `14.1Gi`, `2`.
pub fn show_amount(resource: &str, amount: i64) -> String {
    let amount = amount.max(0);
    let (scale, suffix) = match resource {
        CPU => (1000, ""),
        MEMORY | EPHEMERAL_STORAGE if amount >= GIB => (GIB, "Gi"),
        MEMORY | EPHEMERAL_STORAGE => (MIB, "Mi"),
        _ => return amount.to_string(),
    };
    let digits = format!("{:.3}", amount as f64 / scale as f64);
    format!("{}{suffix}", digits.trim_end_matches('0').trim_end_matches('.'))
}
