//! Which addresses a webhook may reach. A project's administrator picks the URL, but the worker
//! that calls it stands inside the platform's network.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

/// From the least guarded to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    Public,
    /// Only if the worker's operator names the host.
    Private,
    /// Link-local, a cloud's metadata service, or not one host at all.
    Never,
}

/// The address that a URL gives in place of a name, in whichever notation.
pub fn literal(url: &Url) -> Option<IpAddr> {
    match url.host()? {
        Host::Ipv4(address) => Some(address.into()),
        Host::Ipv6(address) => Some(address.into()),
        Host::Domain(_) => None,
    }
}

impl Reach {
    pub fn of(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::of_v4(address),
            IpAddr::V6(address) => Self::of_v6(address),
        }
    }

    fn of_v4(address: Ipv4Addr) -> Self {
        match address.octets() {
            [0 | 224.., ..] | [169, 254, ..] => Self::Never,
            // The services of Alibaba, Azure and Oracle that lie outside the link-local range.
            [100, 100, 100, 200] | [168, 63, 129, 16] | [192, 0, 0, _] => Self::Never,
            // Shared by carriers, and set aside for benchmarks. Clusters use both.
            [100, 64..128, ..] | [198, 18 | 19, ..] => Self::Private,
            _ if address.is_private() || address.is_loopback() || address.is_documentation() => {
                Self::Private
            }
            _ => Self::Public,
        }
    }

    fn of_v6(address: Ipv6Addr) -> Self {
        let within =
            |high: u16, low: u16| Self::of_v4((u32::from(high) << 16 | u32::from(low)).into());
        match address.segments() {
            _ if address.is_loopback() => Self::Private,
            // An IPv4 address that is mapped, or behind NAT64 or 6to4, is what it stands for.
            [0, 0, 0, 0, 0, 0xffff, high, low]
            | [0x64, 0xff9b, 0, 0, 0, 0, high, low]
            | [0x2002, high, low, ..] => within(high, low),
            // The metadata services of AWS, Oracle and Google.
            [0xfd00, 0xec2 | 0xc1, ..] | [0xfd20, 0xce, ..] => Self::Never,
            [0xfc00..0xfe00, ..] | [0x2001, ..0x200 | 0xdb8, ..] => Self::Private,
            [0x2000..0x4000, ..] => Self::Public,
            _ => Self::Never,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_judged_by_what_it_stands_for() {
        let public = "8.8.8.8 172.32.0.1 100.128.0.1 [2606:4700::1] [64:ff9b::808:808]";
        let private = "127.0.0.1 127.1 2130706433 10.0.0.1 172.31.0.1 192.168.1.1 100.64.0.1 \
                       198.19.0.1 [::1] [fd12::1] [::ffff:10.0.0.1] [2002:a00:1::] [2001::1]";
        let never = "169.254.169.254 0xa9fea9fe 0251.0376.0251.0376 169.254.170.2 0.0.0.0 0 \
                     100.100.100.200 168.63.129.16 192.0.0.192 224.0.0.1 255.255.255.255 [::] \
                     [fe80::1] [ff02::1] [fd00:ec2::254] [fd20:ce::254] [::ffff:169.254.169.254] \
                     [64:ff9b::a9fe:a9fe] [64:ff9b:1::1] [::169.254.169.254]";
        for (hosts, reach) in
            [(public, Reach::Public), (private, Reach::Private), (never, Reach::Never)]
        {
            for host in hosts.split(' ') {
                let url = Url::parse(&format!("https://{host}/")).unwrap();
                assert_eq!(literal(&url).map(Reach::of), Some(reach), "{host}");
            }
        }
    }

    #[test]
    fn a_url_is_checked_without_being_quoted() {
        let origin = |url: &str| super::super::origin(&url.to_owned().into());
        assert_eq!(
            origin("https://me:pw@a.example:8443/T0?k=v").unwrap(),
            "https://a.example:8443"
        );
        for url in ["http://169.254.169.254/hush", "file:///hush", "hush", "https://[hush"] {
            assert!(!origin(url).unwrap_err().message.contains("hush"), "{url}");
        }
    }
}
