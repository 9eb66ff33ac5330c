<?xml version="1.0" encoding="UTF-8"?>
<!-- Scales Rajagopal2016.osim to poses.trc, both in this file's directory. Bone lengths are constant, so it needs no static trial. -->
<OpenSimDocument Version="40000">
  <ScaleTool name="poise">
    <mass>-1</mass>
    <GenericModelMaker>
      <model_file>Rajagopal2016.osim</model_file>
      <marker_set_file>markers.xml</marker_set_file>
    </GenericModelMaker>
    <ModelScaler>
      <scaling_order>measurements</scaling_order>
      <marker_file>poses.trc</marker_file>
      <time_range>0 1000000</time_range>
      <preserve_mass_distribution>true</preserve_mass_distribution>
      <output_model_file>scaled.osim</output_model_file>
      <MeasurementSet>
        <objects>
          <Measurement name="trunk">
            <MarkerPairSet><objects>
              <MarkerPair><markers>RHJC RSJC</markers></MarkerPair>
              <MarkerPair><markers>LHJC LSJC</markers></MarkerPair>
            </objects></MarkerPairSet>
            <BodyScaleSet><objects>
              <BodyScale name="pelvis"><axes>X Y</axes></BodyScale>
              <BodyScale name="torso"><axes>X Y</axes></BodyScale>
            </objects></BodyScaleSet>
          </Measurement>
          <Measurement name="hips">
            <MarkerPairSet><objects>
              <MarkerPair><markers>RHJC LHJC</markers></MarkerPair>
            </objects></MarkerPairSet>
            <BodyScaleSet><objects>
              <BodyScale name="pelvis"><axes>Z</axes></BodyScale>
            </objects></BodyScaleSet>
          </Measurement>
          <Measurement name="shoulders">
            <MarkerPairSet><objects>
              <MarkerPair><markers>RSJC LSJC</markers></MarkerPair>
            </objects></MarkerPairSet>
            <BodyScaleSet><objects>
              <BodyScale name="torso"><axes>Z</axes></BodyScale>
            </objects></BodyScaleSet>
          </Measurement>
          <Measurement name="thigh">
            <MarkerPairSet><objects>
              <MarkerPair><markers>RHJC RKJC</markers></MarkerPair>
              <MarkerPair><markers>LHJC LKJC</markers></MarkerPair>
            </objects></MarkerPairSet>
            <BodyScaleSet><objects>
              <BodyScale name="femur_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="femur_l"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="patella_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="patella_l"><axes>X Y Z</axes></BodyScale>
            </objects></BodyScaleSet>
          </Measurement>
          <Measurement name="shank">
            <MarkerPairSet><objects>
              <MarkerPair><markers>RKJC RAJC</markers></MarkerPair>
              <MarkerPair><markers>LKJC LAJC</markers></MarkerPair>
            </objects></MarkerPairSet>
            <BodyScaleSet><objects>
              <BodyScale name="tibia_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="tibia_l"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="talus_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="talus_l"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="calcn_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="calcn_l"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="toes_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="toes_l"><axes>X Y Z</axes></BodyScale>
            </objects></BodyScaleSet>
          </Measurement>
          <Measurement name="upper_arm">
            <MarkerPairSet><objects>
              <MarkerPair><markers>RSJC REJC</markers></MarkerPair>
              <MarkerPair><markers>LSJC LEJC</markers></MarkerPair>
            </objects></MarkerPairSet>
            <BodyScaleSet><objects>
              <BodyScale name="humerus_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="humerus_l"><axes>X Y Z</axes></BodyScale>
            </objects></BodyScaleSet>
          </Measurement>
          <Measurement name="forearm">
            <MarkerPairSet><objects>
              <MarkerPair><markers>REJC RWJC</markers></MarkerPair>
              <MarkerPair><markers>LEJC LWJC</markers></MarkerPair>
            </objects></MarkerPairSet>
            <BodyScaleSet><objects>
              <BodyScale name="ulna_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="ulna_l"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="radius_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="radius_l"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="hand_r"><axes>X Y Z</axes></BodyScale>
              <BodyScale name="hand_l"><axes>X Y Z</axes></BodyScale>
            </objects></BodyScaleSet>
          </Measurement>
        </objects>
      </MeasurementSet>
    </ModelScaler>
  </ScaleTool>
</OpenSimDocument>
