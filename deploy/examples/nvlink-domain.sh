#!/bin/sh
# From a reservation to a job on 72 GPUs in one NVLink domain, against a running yard.
#
#     podyard up --detach
#     deploy/examples/nvlink-domain.sh
#
# The steps are those of Google's guide to an A4X Max managed instance group. The defaults suit the
# built-in fleet. `nvlink-domain.sh delete` removes all that a run has made.
set -eu

org=${PODYARD_ORG:-demo}
zone=${ZONE:-us-central1-a}
region=${zone%-*}
reservation=${RESERVATION:-demo-a4x}
name=${NAME:-train}
rdma_subnet=default-subnet-1-$name-rdma

if [ "${1:-}" = delete ]; then
    podyard compute instance-groups managed delete "$name" --zone="$zone"
    podyard compute instance-templates delete "$name" --region="$region"
    podyard compute resource-policies delete "$name" --region="$region"
    podyard compute firewall-rules delete "$name-internal"
    podyard compute networks subnets delete "$name-hosts-0" "$name-hosts-1" --region="$region"
    podyard compute networks delete "$name-hosts" "$name-rdma"
    exit
fi

# Hosts talk over two IDPF interfaces, each on a subnet of its own.
podyard compute networks create "$name-hosts" --subnet-mode=custom --mtu=8896 \
    --enable-ula-internal-ipv6
set --
for n in 0 1; do
    podyard compute networks subnets create "$name-hosts-$n" --network="$name-hosts" \
        --region="$region" --stack-type=IPV6_ONLY --ipv6-access-type=INTERNAL
    set -- "$@" "--network-interface=nic-type=IDPF,network=$name-hosts,subnet=$name-hosts-$n,stack-type=IPV6_ONLY,no-address"
done
podyard compute firewall-rules create "$name-internal" --network="$name-hosts" --action=ALLOW \
    --rules=tcp:0-65535,udp:0-65535,58 --source-ranges=fd20::/20

# GPUs of different sub-blocks talk over eight RDMA interfaces. Their network brings its subnet.
podyard compute network-profiles list --filter "location.name=$zone" >&2
podyard compute networks create "$name-rdma" --network-profile="$zone-vpc-roce-metal" \
    --subnet-mode custom --mtu=8896
for _ in 1 2 3 4 5 6 7 8; do
    set -- "$@" "--network-interface=nic-type=mrdma,subnet=$rdma_subnet,stack-type=IPV6_ONLY"
done

podyard compute resource-policies create workload-policy "$name" --type=high-throughput \
    --accelerator-topology=1x72 --region="$region"

podyard compute instance-templates create "$name" --instance-template-region="$region" "$@" \
    --machine-type=a4x-maxgpu-4g-metal --scopes=cloud-platform \
    --image-project=my-images --image-family=training \
    --boot-disk-type=hyperdisk-balanced --boot-disk-size=200 \
    --reservation-affinity=specific --reservation="$reservation" \
    --provisioning-model=RESERVATION_BOUND --instance-termination-action=DELETE \
    --maintenance-policy=TERMINATE --restart-on-failure

podyard compute instance-groups managed create "$name" --zone="$zone" --size=18 \
    --template="projects/$org/regions/$region/instanceTemplates/$name" \
    --workload-policy="projects/$org/regions/$region/resourcePolicies/$name"
podyard compute instance-groups managed wait-until "$name" --stable --zone="$zone" --timeout=120
podyard compute instance-groups managed list-instances "$name" --zone="$zone" >&2

podyard run --group "$name" --each-host python:base -- nvidia-smi -L
