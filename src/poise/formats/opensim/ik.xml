<?xml version="1.0" encoding="UTF-8"?>
<!-- Inverse kinematics of poses.trc on the model that scale.xml writes. -->
<OpenSimDocument Version="40000">
  <InverseKinematicsTool name="poise">
    <model_file>scaled.osim</model_file>
    <marker_file>poses.trc</marker_file>
    <time_range>0 1000000</time_range>
    <output_motion_file>poses.mot</output_motion_file>
    <IKTaskSet>
      <objects>
        <IKMarkerTask name="MidHip"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="Spine"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="Thorax"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="RHJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="RKJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="RAJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="RSJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="REJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="RWJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="RTOE"><weight>0.3</weight></IKMarkerTask>
        <IKMarkerTask name="RMT5"><weight>0.3</weight></IKMarkerTask>
        <IKMarkerTask name="RCAL"><weight>0.3</weight></IKMarkerTask>
        <IKMarkerTask name="LHJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="LKJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="LAJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="LSJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="LEJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="LWJC"><weight>1</weight></IKMarkerTask>
        <IKMarkerTask name="LTOE"><weight>0.3</weight></IKMarkerTask>
        <IKMarkerTask name="LMT5"><weight>0.3</weight></IKMarkerTask>
        <IKMarkerTask name="LCAL"><weight>0.3</weight></IKMarkerTask>
        <!-- Angles that the markers may leave undetermined stay near their defaults. -->
        <IKCoordinateTask name="hip_rotation_r"><weight>0.0005</weight><value_type>default_value</value_type></IKCoordinateTask>
        <IKCoordinateTask name="hip_rotation_l"><weight>0.0005</weight><value_type>default_value</value_type></IKCoordinateTask>
        <IKCoordinateTask name="ankle_angle_r"><weight>0.0005</weight><value_type>default_value</value_type></IKCoordinateTask>
        <IKCoordinateTask name="ankle_angle_l"><weight>0.0005</weight><value_type>default_value</value_type></IKCoordinateTask>
        <IKCoordinateTask name="arm_rot_r"><weight>0.0005</weight><value_type>default_value</value_type></IKCoordinateTask>
        <IKCoordinateTask name="arm_rot_l"><weight>0.0005</weight><value_type>default_value</value_type></IKCoordinateTask>
        <IKCoordinateTask name="pro_sup_r"><weight>0.0005</weight><value_type>default_value</value_type></IKCoordinateTask>
        <IKCoordinateTask name="pro_sup_l"><weight>0.0005</weight><value_type>default_value</value_type></IKCoordinateTask>
      </objects>
    </IKTaskSet>
  </InverseKinematicsTool>
</OpenSimDocument>
