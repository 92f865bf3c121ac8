package turnbook

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awscertificatemanager"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsec2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awskms"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssns"
)

// Props configures a deployment.
type Props struct {
	// ConfigFile is the path of turnbook.yaml. It is checked now, and shipped beside each function's binary.
	ConfigFile string
	// FunctionsDir holds the binaries intake, stream, tool, notify, reconcile and child, compiled for linux/arm64.
	FunctionsDir string
	// ChildFiles, if set, is a folder whose files are shipped beside the child function's binary: the programs that the
	// config's commands name. If it has a Dockerfile, that function is a container image, built from those files.
	ChildFiles string
	// AlarmTopic, if set, is told of every alarm.
	AlarmTopic awssns.ITopic
	// EncryptionKey, if set, encrypts the table, the bucket and the queues.
	EncryptionKey awskms.IKey
	// PeakTurnsPerSecond, if it is over 100, warms the table for that rate and gives the reconciler more processor time.
	// AWS charges once for the warming, which cannot be undone.
	PeakTurnsPerSecond int
	// ToolFiles is like ChildFiles, for the tool function: the programs of the MCP servers that have a command.
	ToolFiles string
	// MemoryMB sets each function's memory.
	MemoryMB Memory
	// IntakeConcurrency, if set, caps the API requests in progress, so that open streams cannot take the invocations
	// that their own turns need. Lambda sets that many aside from the account's quota, at no charge.
	IntakeConcurrency int
	// ProvisionedPollers, if set, is how many pollers Lambda keeps on each queue that an interactive turn passes through,
	// so that a burst does not wait for more to start. AWS charges for them by the hour.
	ProvisionedPollers int
	// Network, if set, puts the functions that call providers, tools and notification targets in a VPC.
	Network *Network
	// Domain, if set, is a custom domain for the API.
	Domain *Domain
}

// Memory is in MB. A function that is left at zero has its default.
type Memory struct{ Intake, Producers, Stream, Child, Tool, Notify, Reconcile int }

// Network is a place in a VPC. From there the functions must reach AWS's APIs, through a NAT gateway or VPC endpoints.
type Network struct {
	VPC awsec2.IVpc
	// Subnets are the VPC's private ones by default.
	Subnets *awsec2.SubnetSelection
	// SecurityGroups is by default one new group, which lets all traffic out.
	SecurityGroups []awsec2.ISecurityGroup
}

// Domain is a custom domain name.
type Domain struct {
	Name string
	// Certificate must be in the stack's region.
	Certificate awscertificatemanager.ICertificate
	// HostedZoneID, if set, is a Route 53 zone that gets the domain's record.
	HostedZoneID string
}

// All but minMemoryMB are Lambda's limits. Below that, a function has no room for a request of the largest size.
const (
	minMemoryMB, maxMemoryMB = 256, 10_240
	minPollers, maxPollers   = 2, 200
)

var domainName = regexp.MustCompile(`^([a-z0-9]([a-z0-9-]*[a-z0-9])?\.)+[a-z][a-z0-9-]*$`)

func (p Props) check() error {
	if p.PeakTurnsPerSecond < 0 || p.PeakTurnsPerSecond > maxPeak {
		return fmt.Errorf("the peak of %d turns a second is not from 0 to %d, the most that the indexes' shards take",
			p.PeakTurnsPerSecond, maxPeak)
	}
	m := p.MemoryMB
	for _, mb := range []int{m.Intake, m.Producers, m.Stream, m.Child, m.Tool, m.Notify, m.Reconcile} {
		if mb != 0 && (mb < minMemoryMB || mb > maxMemoryMB) {
			return fmt.Errorf("a function cannot have %d MB; give it from %d to %d", mb, minMemoryMB, maxMemoryMB)
		}
	}
	if n := p.ProvisionedPollers; n != 0 && (n < minPollers || n > maxPollers) {
		return fmt.Errorf("a queue cannot have %d provisioned pollers; ask for %d to %d", n, minPollers, maxPollers)
	}
	if p.IntakeConcurrency < 0 {
		return errors.New("intake's concurrency is negative; give a count of requests, or 0 for no cap")
	}
	if p.Network != nil && p.Network.VPC == nil {
		return errors.New("the network has no VPC; name the one that its subnets are in")
	}
	return p.Domain.check()
}

func (d *Domain) check() error {
	switch {
	case d == nil:
		return nil
	case !domainName.MatchString(d.Name) && !*awscdk.Token_IsUnresolved(d.Name):
		return fmt.Errorf("%q is not a domain name; write one in lower case, such as agents.example.com", d.Name)
	case d.Certificate == nil:
		return fmt.Errorf("the domain %s has no certificate; give one from Certificate Manager in the stack's region", d.Name)
	}
	return nil
}
