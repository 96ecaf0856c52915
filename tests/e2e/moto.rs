//! A sweep against moto, which implements EC2's wire format independently of our model.

use std::process::{Command, Stdio};

use quick_xml::{Reader, events::Event};

use crate::harness::*;

struct Moto {
    port: Port,
    _server: Tethered,
}

impl Moto {
    fn start() -> Self {
        let port = Port::reserve();
        let mut command = Command::new("moto_server");
        command.args(["--host", "127.0.0.1", "--port", &port.address.port().to_string()]);
        command.env("MOTO_EC2_LOAD_DEFAULT_AMIS", "false").stdout(Stdio::null()).stderr(Stdio::null());
        let server = Tethered::spawn(&mut command);
        until("moto listens", || std::net::TcpStream::connect(port.address).is_ok());
        Self { port, _server: server }
    }

    /// Makes a call, and returns the text of each element of this name in the reply.
    fn call(&self, action: &str, params: &[(&str, &str)], element: &str) -> Vec<String> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs([("Action", action), ("Version", "2016-11-15")]).extend_pairs(params);
        // moto checks no signature, but routes by the credential's scope.
        let scope = format!("AWS4-HMAC-SHA256 Credential=test/20260101/{REGION}/ec2/aws4_request, Signature=0");
        let request = http_client().post(self.port.url()).header("authorization", scope);
        let request = request.header("content-type", "application/x-www-form-urlencoded").body(form.finish());
        let reply = block_on(async { request.send().await?.error_for_status()?.text().await }).unwrap();

        let (mut reader, mut found) = (Reader::from_str(&reply), Vec::new());
        loop {
            match reader.read_event().unwrap() {
                Event::Start(start) if start.name().as_ref() == element => {
                    let span = reader.read_to_end(start.name()).unwrap();
                    found.push(reply[span.start as usize..span.end as usize].to_owned());
                }
                Event::Eof => return found,
                _ => {}
            }
        }
    }

    fn attached_volume(&self, instance: &str, device: &str) -> String {
        let shape = [("AvailabilityZone", ZONE), ("Size", "10"), ("VolumeType", "gp3")];
        let volume = self.call("CreateVolume", &shape, "volumeId").remove(0);
        self.call("CreateTags", &[("ResourceId.1", &volume), ("Tag.1.Key", OWNED_TAG), ("Tag.1.Value", "owned")], "");
        self.call("AttachVolume", &[("VolumeId", &volume), ("InstanceId", instance), ("Device", device)], "");
        volume
    }
}

#[test]
fn a_sweep_against_moto_clears_the_orphan_and_leaves_its_neighbour() {
    let moto = Moto::start();
    let launch =
        [("ImageId", "ami-12345678"), ("MinCount", "1"), ("MaxCount", "1"), ("Placement.AvailabilityZone", ZONE)];
    let instance = moto.call("RunInstances", &launch, "instanceId").remove(0);
    let [orphan, live] = ["/dev/sdf", "/dev/sdg"].map(|device| moto.attached_volume(&instance, device));
    let world = World::new();
    world.kube.purge(&world.worker.node);
    world.kube.create(node_manifest(&instance.parse().unwrap()));
    let released = world.disk().volume(|volume| volume.id = orphan.parse().unwrap()).released();
    let bound = world.disk().volume(|volume| volume.id = live.parse().unwrap()).bound();

    let report = world.sweep().env("AWS_ENDPOINT_URL", &moto.port.url()).run().exits(0).report();

    assert_eq!((report.action(&released), report.action(&bound)), ("delete", "none"));
    let volumes = moto.call("DescribeVolumes", &[], "volumeId");
    assert!(!volumes.contains(&orphan));
    assert!(moto.call("DescribeVolumes", &[("VolumeId.1", &live)], "status").contains(&"in-use".to_owned()));
    let of_orphan = [("Filter.1.Name", "volume-id"), ("Filter.1.Value.1", &orphan)];
    assert_eq!(moto.call("DescribeSnapshots", &of_orphan, "snapshotId").len(), 2);
    assert!(world.kube.is_removed(&released.pv) && world.kube.is_intact(&bound.pv));
    assert!(world.ec2.calls().is_empty());
}
