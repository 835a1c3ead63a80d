//! Pseudonyms for IP addresses. Two addresses share a prefix of the same length before and after,
//! so `within` gives the same result.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use ipnet::IpNet;

/// A random prefix-preserving permutation. Its key is never written.
pub(super) struct AddressMap {
    key: [u8; 32],
}

impl Default for AddressMap {
    fn default() -> Self {
        Self { key: rand::random() }
    }
}

impl AddressMap {
    /// Returns the pseudonym of `text` if it is an address, an address with a port, or a network.
    pub fn map_text(&self, text: &str) -> Option<String> {
        if let Ok(address) = text.parse() {
            return Some(self.map_address(address).to_string());
        }
        if let Ok(socket) = text.parse::<SocketAddr>() {
            return Some(SocketAddr::new(self.map_address(socket.ip()), socket.port()).to_string());
        }
        let network: IpNet = text.parse().ok()?;
        Some(format!("{}/{}", self.map_address(network.addr()), network.prefix_len()))
    }

    fn map_address(&self, address: IpAddr) -> IpAddr {
        match address {
            IpAddr::V4(address) => {
                Ipv4Addr::from_bits(self.map_bits(address.to_bits().into(), 32) as u32).into()
            }
            IpAddr::V6(address) => {
                Ipv6Addr::from_bits(self.map_bits(address.to_bits(), 128)).into()
            }
        }
    }

    /// Flips each of the low `width` bits by a keyed hash of the bits above it.
    fn map_bits(&self, bits: u128, width: u8) -> u128 {
        let mut mapped = bits;
        for index in 0..width {
            let prefix = bits >> index >> 1;
            let mut hasher = blake3::Hasher::new_keyed(&self.key);
            let hash = hasher.update(&prefix.to_le_bytes()).update(&[width, index]).finalize();
            mapped ^= u128::from(hash.as_bytes()[0] & 1) << index;
        }
        mapped
    }
}
