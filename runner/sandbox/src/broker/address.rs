//! The address that a program gave to `connect`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use rustix::io::Errno;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Address {
    Ip(SocketAddr),
    Path(Vec<u8>),
    Abstract(Vec<u8>),
}

impl Address {
    /// The size of a `sockaddr_storage`.
    pub(super) const LONGEST: u32 = 128;

    /// Reads a `sockaddr`. "Any address" becomes the loopback's, as the kernel would pick one by the socket's own.
    pub(super) fn parse(bytes: &[u8]) -> Result<Self, Errno> {
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
        let port = || field(rest, 0).map(u16::from_be_bytes);
        let or_loopback = |ip: Ipv4Addr| if ip.is_unspecified() { Ipv4Addr::LOCALHOST } else { ip };
        let ip = match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_INET, _) => IpAddr::V4(or_loopback(field::<4>(rest, 2)?.into())),
            (libc::AF_INET6, _) => IpAddr::V6(match Ipv6Addr::from(field::<16>(rest, 6)?) {
                Ipv6Addr::UNSPECIFIED => Ipv6Addr::LOCALHOST,
                ip => ip.to_ipv4_mapped().map_or(ip, |inner| or_loopback(inner).to_ipv6_mapped()),
            }),
            (libc::AF_UNIX, []) => return Err(Errno::INVAL),
            (libc::AF_UNIX, [0, name @ ..]) => return Ok(Self::Abstract(name.to_vec())),
            (libc::AF_UNIX, path) => {
                return Ok(Self::Path(path.iter().copied().take_while(|byte| *byte != 0).collect()));
            }
            _ => return Err(Errno::AFNOSUPPORT),
        };
        Ok(Self::Ip(SocketAddr::new(ip, port()?)))
    }
}

fn field<const LENGTH: usize>(bytes: &[u8], at: usize) -> Result<[u8; LENGTH], Errno> {
    bytes.get(at..).and_then(<[u8]>::first_chunk).copied().ok_or(Errno::INVAL)
}
