package main

import (
	"errors"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awscertificatemanager"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsec2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awskms"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssns"

	"github.com/turnbook/turnbook/infra/turnbook"
)

type options struct {
	turnbook.Props
	stackName, alarmTopicArn, keyArn     string
	vpcID, subnetIDs, securityGroupIDs   string
	domain, certificateArn, hostedZoneID string
	// plainDir, if set, gets a template and zip files that need no CDK to deploy.
	plainDir string
}

func (o *options) register(flags *flag.FlagSet) {
	flags.StringVar(&o.ConfigFile, "config", "../turnbook.yaml", "the config file")
	flags.StringVar(&o.FunctionsDir, "functions", "../build/functions", "the folder that make functions fills")
	flags.StringVar(&o.ChildFiles, "child-files", "", "a folder to ship with the function that runs child processes")
	flags.StringVar(&o.ToolFiles, "tool-files", "", "a folder to ship with the function that runs tools")
	flags.StringVar(&o.stackName, "stack", "Turnbook", "the stack's name")
	flags.StringVar(&o.alarmTopicArn, "alarm-topic", "", "the ARN of an SNS topic for the alarms")
	flags.StringVar(&o.keyArn, "kms-key", "", "the ARN of a KMS key for the table, the bucket and the queues")
	flags.Func("peak", "the most turns a second to be ready for, if that is over 100", setCount(&o.PeakTurnsPerSecond))
	flags.Func("memory", "functions' memory in MB, such as stream=512,tool=1024", o.setMemory)
	flags.Func("intake-concurrency", "the most API requests in progress", setCount(&o.IntakeConcurrency))
	flags.Func("pollers", "provisioned pollers for each interactive queue", setCount(&o.ProvisionedPollers))
	flags.StringVar(&o.vpcID, "vpc", "", "the id of a VPC for the functions that call providers, tools and targets")
	flags.StringVar(&o.subnetIDs, "subnets", "", "the ids of private subnets in that VPC")
	flags.StringVar(&o.securityGroupIDs, "security-groups", "", "the ids of security groups in that VPC")
	flags.StringVar(&o.domain, "domain", "", "a custom domain for the API")
	flags.StringVar(&o.certificateArn, "certificate", "", "the ARN of that domain's certificate")
	flags.StringVar(&o.hostedZoneID, "hosted-zone", "", "the id of a Route 53 zone to put that domain's record in")
	flags.StringVar(&o.plainDir, "plain", "", "a folder for a plain CloudFormation template and the functions' zip files")
}

func setCount(count *int) func(string) error {
	return func(given string) (err error) {
		*count, err = strconv.Atoi(strings.TrimSpace(given))
		if err != nil {
			return errors.New("write the number in digits alone, such as 1000")
		}
		return nil
	}
}

func (o *options) setMemory(given string) error {
	m := &o.MemoryMB
	byName := map[string]*int{
		"intake": &m.Intake, "producers": &m.Producers, "stream": &m.Stream, "child": &m.Child, "tool": &m.Tool,
		"notify": &m.Notify, "reconcile": &m.Reconcile,
	}
	for _, setting := range splitList(given) {
		name, mb, _ := strings.Cut(setting, "=")
		memory, isFunction := byName[strings.ToLower(name)]
		if !isFunction {
			return fmt.Errorf("%q is not a function; write such as stream=512, for intake, producers, stream, child, tool, "+
				"notify or reconcile", name)
		}
		if err := setCount(memory)(mb); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func splitList(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

var (
	keyArn         = regexp.MustCompile(`^arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/[A-Za-z0-9-]+$`)
	certificateArn = regexp.MustCompile(`^arn:aws[a-z-]*:acm:[a-z0-9-]+:\d{12}:certificate/[A-Za-z0-9-]+$`)
)

// importResources turns the ids and ARNs of existing resources into the construct's props.
func (o *options) importResources(stack awscdk.Stack) error {
	if o.keyArn != "" {
		if !keyArn.MatchString(o.keyArn) {
			return errors.New(
				"the KMS key is not given by its ARN; write arn:aws:kms:REGION:ACCOUNT:key/ID, since IAM takes no alias",
			)
		}
		o.EncryptionKey = awskms.Key_FromKeyArn(stack, new("Key"), &o.keyArn)
	}
	if o.alarmTopicArn != "" {
		o.AlarmTopic = awssns.Topic_FromTopicArn(stack, new("AlarmTopic"), &o.alarmTopicArn)
	}
	return errors.Join(o.importNetwork(stack), o.importDomain(stack))
}

func (o *options) importNetwork(stack awscdk.Stack) error {
	if o.vpcID+o.subnetIDs+o.securityGroupIDs == "" {
		return nil
	}
	vpcIDs, vpcErr := parseIDs("vpc-", o.vpcID)
	subnetIDs, subnetsErr := parseIDs("subnet-", o.subnetIDs)
	groupIDs, groupsErr := parseIDs("sg-", o.securityGroupIDs)
	if err := errors.Join(vpcErr, subnetsErr, groupsErr); err != nil {
		return err
	}
	if len(vpcIDs) != 1 || len(subnetIDs) == 0 {
		return errors.New("a network needs one VPC and its private subnets; set both VPC and SUBNETS")
	}
	var subnets []awsec2.ISubnet
	for _, id := range subnetIDs {
		subnets = append(subnets, awsec2.Subnet_FromSubnetId(stack, &id, &id))
	}
	attributes := &awsec2.VpcAttributes{VpcId: &vpcIDs[0], AvailabilityZones: stack.AvailabilityZones()}
	o.Network = &turnbook.Network{
		VPC:     awsec2.Vpc_FromVpcAttributes(stack, new("Vpc"), attributes),
		Subnets: &awsec2.SubnetSelection{Subnets: &subnets},
	}
	for _, id := range groupIDs {
		group := awsec2.SecurityGroup_FromSecurityGroupId(stack, &id, &id, nil)
		o.Network.SecurityGroups = append(o.Network.SecurityGroups, group)
	}
	return nil
}

// parseIDs reads a list of EC2 ids of one kind, and drops repeats.
func parseIDs(prefix, list string) ([]string, error) {
	ids := slices.Compact(slices.Sorted(slices.Values(splitList(list))))
	wellFormed := regexp.MustCompile("^" + prefix + "[0-9a-f]+$")
	for _, id := range ids {
		if !wellFormed.MatchString(id) {
			return nil, fmt.Errorf("%q is not the id that is needed there; write one such as %s0123abcd", id, prefix)
		}
	}
	return ids, nil
}

func (o *options) importDomain(stack awscdk.Stack) error {
	if o.domain+o.certificateArn+o.hostedZoneID == "" {
		return nil
	}
	if o.domain == "" || !certificateArn.MatchString(o.certificateArn) {
		return errors.New("a custom domain needs its name and its certificate; " +
			"set DOMAIN, and CERTIFICATE=arn:aws:acm:REGION:ACCOUNT:certificate/ID")
	}
	o.Domain = &turnbook.Domain{
		Name:        strings.ToLower(strings.TrimSuffix(o.domain, ".")),
		Certificate: awscertificatemanager.Certificate_FromCertificateArn(stack, new("Certificate"), &o.certificateArn),
		// The AWS CLI prints a zone's id with this prefix.
		HostedZoneID: strings.TrimPrefix(o.hostedZoneID, "/hostedzone/"),
	}
	return nil
}
