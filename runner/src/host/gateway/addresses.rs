//! Which addresses an allowed name may lead to.

use std::net::{IpAddr, Ipv4Addr};

/// Whether `address` is on the internet, and not this machine or a network that it is inside.
pub(super) fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let [a, b, c, _] = v4.octets();
            let shared = a == 100 && (64..128).contains(&b);
            let special =
                a == 0 || a >= 224 || (a, b, c) == (192, 0, 0) || (a == 198 && (18..20).contains(&b));
            !(v4.is_loopback() || v4.is_private() || v4.is_link_local() || shared || special)
        }
        IpAddr::V6(v6) => {
            let embedded = |high: u16, low: u16| {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            };
            match v6.segments() {
                // NAT64 and 6to4 carry an IPv4 address.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
                // Of the rest, only 2000::/3 is global.
                [first, ..] => first & 0xe000 == 0x2000,
            }
        }
    }
}
